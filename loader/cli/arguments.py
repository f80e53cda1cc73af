"""The command line. An option for a dataset has its keyword's name, and is `None` if absent."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import loader
from loader.cli.call import KINDS
from loader.cli.terminal import visible
from loader.files.csv.options import CsvOptions
from loader.kinds.particles.features import SETS
from loader.kinds.trees.building import LAYOUTS
from loader.kinds.trees.clustering import POWERS
from loader.kinds.trees.features import WIDTHS

# The options of release 0.1.0, and 0.2.0's --stride. Their abbreviations stay valid, despite newer options.
_OLD_COMMON = "help label weight keep features extra algorithm radius columns node-label head"
_OLD_OPTIONS = {
    "convert": f"{_OLD_COMMON} output overwrite".split(),
    "inspect": f"{_OLD_COMMON} batch-size chunk-size plot".split(),
    "bench": f"{_OLD_COMMON} batch-size chunk-size layout threads device epochs stride".split(),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(visible(message))  # It may quote a file's name.


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Spell out the abbreviations of old options, which argparse may now find ambiguous, and parse."""
    words = list(sys.argv[1:] if argv is None else argv)
    old = _OLD_OPTIONS.get(words[0], ()) if words else ()
    for i, word in enumerate(words[: words.index("--") if "--" in words else None]):
        flag, equals, value = word.partition("=")
        fitting = [name for name in old if flag.startswith("--") and name.startswith(flag[2:])]
        if len(fitting) == 1:
            words[i] = f"--{fitting[0]}{equals}{value}"
    return _parser().parse_args(words)


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for a dataset."""
    keywords = {name for info in KINDS.values() for name in info.keywords}
    options = {
        name: value for name, value in vars(arguments).items() if name in keywords and value is not None
    }
    for name in ("label", "window"):  # These take one value, or several.
        if len(options.get(name, ())) == 1:
            options[name] = options[name][0]
    if "," in options.get("features", ""):
        options["features"] = list(filter(None, _names(options["features"])))
    if options.get("time") == [""]:
        options["time"] = []
    if "csv" in options:
        types = {
            name: kind for key, value in options["csv"] if key == "types" for name, kind in value.items()
        }
        options["csv"] = dict(options["csv"]) | ({"types": types} if types else {})
    return options


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _numbers(container: type, number: type, text: str) -> Any:
    try:
        return container(map(number, text.split(",")))
    except ValueError:
        wanted = "whole numbers" if number is int else "numbers"
        raise argparse.ArgumentTypeError(f"expected {wanted} with commas between, not {text!r}") from None


_integer_list = partial(_numbers, list, int)
_integers = partial(_numbers, tuple, int)
_floats = partial(_numbers, tuple, float)


def _lengths(text: str) -> dict[str, int]:
    pairs = [item.rpartition("=") for item in _names(text)]
    if not all(name and length.isdecimal() for name, _, length in pairs):
        raise argparse.ArgumentTypeError(f"expected COLUMN=LENGTH, not {text!r}")
    return {name: int(length) for name, _, length in pairs}


def _collections(text: str) -> dict[str, int | None]:
    found: dict[str, int | None] = {}
    for item in _names(text):
        found |= _lengths(item) if "=" in item else {item: None}
    return found


def _word_or_number(text: str) -> str | float:
    with suppress(ValueError):
        return float(text)
    return text


def _csv_option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or key not in CsvOptions._fields:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE with one of {', '.join(CsvOptions._fields)}")
    if key == "header":
        return key, {"true": True, "yes": True, "false": False, "no": False}.get(value.lower(), value)
    if key == "types":
        return key, {name: kind for name, _, kind in (pair.partition(":") for pair in value.split(","))}
    if key in ("names", "nulls"):
        return key, value.split(",")
    return key, "\t" if value in ("tab", "\\t") else value


def _data_options() -> _Parser:
    data = _Parser(add_help=False)
    add = data.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a file, glob, folder or URL; SOURCE=1 labels all of it")
    add("--kind", choices=list(KINDS), help="default: by the files and the options")
    add("--head", type=int, metavar="N", help="use the first N examples only")

    add = data.add_argument_group("columns").add_argument
    add("--label", type=_names, metavar="COLUMN", help="the label column, or several with commas between")
    add("--classes", action="store_true", default=None, help="number the labels' values as classes")
    add("--weight", metavar="COLUMN")
    add("--keep", type=_names, metavar="A,B", help="per-example columns to keep")
    add(
        "--columns",
        type=_names,
        metavar="A,B",
        help="a table's features, or a series' nodes; or your particle columns, "
        "as pt=A,eta=B,phi=C,mass=D or px, py, pz, energy",
    )
    add(
        "--collections",
        type=_collections,
        nargs="?",
        const={},
        metavar="A,B=40",
        help="open these groups of lists as collections, B with max_length 40; alone, all that are found",
    )
    add(
        "--csv",
        type=_csv_option,
        action="append",
        metavar="KEY=VALUE",
        help=f"how CSV files are written: {', '.join(CsvOptions._fields)}. Repeat it for each",
    )

    add = data.add_argument_group("jets, particles and trees").add_argument
    add(
        "--features",
        metavar="SET",
        help=f"of trees: {', '.join(WIDTHS)}. Of particles: {', '.join(SETS)}, or columns as A,B. "
        "Default: kinematic, or as stored",
    )
    add("--extra", type=_names, metavar="A,B", help="per-particle or per-node values to append")
    add("--algorithm", choices=list(POWERS), help="default: kt")
    add("--radius", type=float, help="take the hardest inclusive jet; default: merge all particles")
    add("--soft-drop", type=_floats, metavar="Z_CUT,BETA", help="groom the trees")
    add("--kt-min", type=float, metavar="KT", help="drop the softer branch of every split below this")
    add("--max-particles", type=int, metavar="N", help="keep the hardest N, and do not cluster")
    add("--jet-features", type=_names, metavar="A,B", help="per-jet features beside the particles")
    add("--valid", metavar="COLUMN", help="the mask of the slots that hold a particle")
    add("--jets", metavar="NAME", help="in files with one row an event, the jets: FatJet")
    add("--particles", metavar="NAME", help="their particles: PFCands")
    add("--index", metavar="NAME", help="and what ties the two together: FatJetPFCands")
    add("--node-label", metavar="COLUMN", help="a per-node target of ready-made trees")

    add = data.add_argument_group("tables").add_argument
    add("--categorical", type=_names, metavar="A,B", help="default: the text columns whose values repeat")
    add("--nan", type=_word_or_number, metavar="VALUE", help="allow, center, or a number to fill gaps with")
    add("--max-lengths", type=_lengths, metavar="A=10,B=4", help="the lengths to pad or cut lists to")
    add("--pad-value", type=float, metavar="VALUE", help="what to pad them with; default: 0")

    add = data.add_argument_group("graph series").add_argument
    add("--window", type=_integers, metavar="STEPS", help="a length, or LOW,HIGH; default: the whole series")
    add("--stride", type=int, metavar="STEPS")
    add("--horizon", type=int, metavar="STEPS", help="the steps after each window to deliver as targets")
    add("--targets", type=_names, metavar="A,B", help="the nodes to forecast; default: all")
    add("--time", type=_names, metavar="COLUMN", help="the times, or DATE,HOUR; --time= for none")
    add("--missing", type=float, metavar="VALUE", help="the value that marks a gap, such as 0 or nan")
    add("--graph", metavar="FILE", help="the edge list or adjacency matrix of a wide table or an array")

    add = data.add_argument_group("factor graphs").add_argument
    add("--skip-factors", type=_integer_list, metavar="I,J", help="the numbers of factors to leave out")
    return data


def _parser() -> argparse.ArgumentParser:
    data = _data_options()
    batching = _Parser(add_help=False)
    batching.add_argument("--batch-size", type=int, help="default: 128")
    batching.add_argument("--budget", type=int, help="the most particles, nodes and items in a batch")
    batching.add_argument("--chunk-size", type=int, help="examples shuffled together")

    parser = _Parser(
        prog="level-loader",
        description="Inspect, time and convert jets, trees, tables, graph series and factor graphs.",
    )
    parser.add_argument("--version", action="version", version=loader.__version__)
    command = parser.add_subparsers(dest="command", required=True).add_parser
    convert = command("convert", parents=[data], help="decode or cluster the files once, and save them")
    convert.add_argument("-o", "--output", required=True, metavar="FOLDER")
    convert.add_argument("--overwrite", action="store_true", help="replace a store that is in the folder")
    look = command(
        "inspect",
        parents=[data, batching],
        help="columns, classes, mixing, and the call that opens the files",
    )
    look.add_argument(
        "--plot", nargs="?", const=True, metavar="FILE", help="default: levels.png for trees, else KIND.png"
    )
    timing = command("bench", parents=[data, batching], help="examples a second on this machine")
    timing.add_argument(
        "--layout", choices=LAYOUTS, help="default: padded, or packed for trees given by parents"
    )
    timing.add_argument("--threads", type=int)
    timing.add_argument("--device", help="default: the GPU if there is one")
    timing.add_argument("--epochs", type=int, default=3)
    timing.add_argument(
        "--step", type=float, metavar="MS", help="also tell how much the loader slows a step of this length"
    )
    return parser
