"""The command line: its arguments, the dataset that they name, and one-line errors."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import loader
from loader.cli.reports import bench, inspect
from loader.files.finding import find
from loader.files.formats import NESTED, PICKLE_SUFFIXES, open_file
from loader.trees import store, treebank
from loader.trees.building import LAYOUTS
from loader.trees.clustering import POWERS
from loader.trees.dicts import CONTENT, PARENTS, TREE
from loader.trees.features import WIDTHS
from loader.trees.kind import TreeDataset

_TREE_SUFFIXES = (".dat", *PICKLE_SUFFIXES)
_JETS_ONLY = ("algorithm", "radius", "columns")
_TREES_ONLY = ("node_label",)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"level-loader: {message}", file=sys.stderr
            )
            _run(arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"level-loader: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(arguments: argparse.Namespace) -> None:
    dataset = _open(arguments)
    if not len(dataset):
        raise ValueError("the files hold no trees")
    if arguments.command == "convert":
        dataset.save(arguments.output, overwrite=arguments.overwrite, progress=sys.stderr.isatty())
        print(f"saved {len(dataset):,} trees to {arguments.output}")
    elif arguments.command == "inspect":
        inspect(dataset, arguments.batch_size, arguments.chunk_size, arguments.plot)
    else:
        names = ("batch_size", "chunk_size", "layout", "threads", "device")
        arguments.layout = arguments.layout or dataset._selection.kind.layouts[0]
        bench(dataset, arguments.epochs, {name: getattr(arguments, name) for name in names})


def _open(arguments: argparse.Namespace) -> TreeDataset:
    labelled = [re.fullmatch(r"([^?]+)=(-?\d+)", source) for source in arguments.sources]
    if any(labelled) and not all(labelled):
        raise ValueError("give a label, as FILE=LABEL, for every source or for none")
    source: Any = {match[1]: int(match[2]) for match in labelled if match} or arguments.sources
    if len(source) < len(labelled):
        raise ValueError("a source is given twice")
    ready = _holds_trees(next(iter(source)))
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    for name in _JETS_ONLY if ready else _TREES_ONLY:
        if name in given:
            raise ValueError(
                f"--{name.replace('_', '-')} does not apply to {'ready-made trees' if ready else 'particles'}"
            )
    options = {
        name: given[name]
        for name in ("label", "weight", "features", "extra", "keep", *_JETS_ONLY, *_TREES_ONLY)
        if name in given
    }
    if len(options.get("label", ())) == 1:
        options["label"] = options["label"][0]
    if "columns" in options:
        options["columns"] = dict(pair.partition("=")[::2] for pair in options["columns"])
    dataset = (loader.Trees if ready else loader.Jets)(source, **options)
    return dataset if arguments.head is None else dataset.head(arguments.head)


def _holds_trees(source: str) -> bool:
    try:
        entry = find(source, {*NESTED, *_TREE_SUFFIXES})[0]
    except loader.DataError:  # Text counts only in a folder that has nothing else.
        entry = find(source, {*NESTED, *_TREE_SUFFIXES, *treebank.SUFFIXES})[0]
    if entry.data.suffix not in NESTED:
        return entry.data.suffix in (*_TREE_SUFFIXES, *treebank.SUFFIXES)
    reader = open_file(entry.data, entry.member, NESTED)
    return store.opened(reader) is not None or reader.has(PARENTS, CONTENT) or reader.has(TREE, CONTENT)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    data = argparse.ArgumentParser(add_help=False)
    add = data.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a file, glob or folder of jets or trees; SOURCE=1 labels all of it",
    )
    add(
        "--label",
        type=_names,
        metavar="COLUMN",
        help="the label column, or one-hot columns with commas between",
    )
    add("--weight", metavar="COLUMN")
    add("--keep", type=_names, metavar="A,B", help="per-example columns to keep")
    add("--features", choices=list(WIDTHS), help="default: kinematic for particles, as stored for trees")
    add("--extra", type=_names, metavar="A,B", help="per-particle or per-node values to append")
    add("--algorithm", choices=list(POWERS), help="default: kt")
    add("--radius", type=float, help="take the hardest inclusive jet; default: merge all particles")
    add(
        "--columns",
        type=_names,
        metavar="pt=A,eta=B,phi=C,mass=D",
        help="your particle columns; or px, py, pz, energy",
    )
    add("--node-label", metavar="COLUMN", help="a per-node target of ready-made trees")
    add("--head", type=int, metavar="N", help="use the first N examples only")

    batching = argparse.ArgumentParser(add_help=False)
    batching.add_argument("--batch-size", type=int, default=128)
    batching.add_argument("--chunk-size", type=int, help="examples shuffled together")

    parser = argparse.ArgumentParser(
        prog="level-loader", description="Convert, inspect and time jet and tree files."
    )
    parser.add_argument("--version", action="version", version=loader.__version__)
    command = parser.add_subparsers(dest="command", required=True).add_parser
    convert = command("convert", parents=[data], help="build the trees once, and save them")
    convert.add_argument("-o", "--output", required=True, metavar="FOLDER")
    convert.add_argument("--overwrite", action="store_true", help="replace a store that is in the folder")
    look = command("inspect", parents=[data, batching], help="counts, classes, sizes, padding and mixing")
    look.add_argument(
        "--plot", nargs="?", const="levels.png", metavar="FILE", help="draw a tree and a batch's levels"
    )
    timing = command("bench", parents=[data, batching], help="examples a second on this machine")
    timing.add_argument(
        "--layout", choices=LAYOUTS, help="default: padded, or packed for trees given by parents"
    )
    timing.add_argument("--threads", type=int)
    timing.add_argument("--device", help="default: the GPU if there is one")
    timing.add_argument("--epochs", type=int, default=3)
    return parser
