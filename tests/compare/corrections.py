"""The intended differences from each release, with their reasons.

Add one only for a result that was wrong, or a change that CHANGELOG.md lists, and match it narrowly.
"""

import re
from collections.abc import Callable
from typing import NamedTuple


class Correction(NamedTuple):
    """It explains a difference if the patterns are found in its step, path and program, and `check` holds."""

    releases: tuple
    reason: str
    step: str = ""
    path: str = ""
    program: str = ""
    check: Callable = lambda difference: True


def _is_added(difference):
    return difference.aspect == "added"


def _in_values(difference):
    return difference.aspect == "values"


def _follows_from_order(difference):
    """Other examples in a batch give it other values, other shapes and lists of other lengths."""
    if difference.aspect == "missing":
        return re.search(r"\.\w+.*\[\d+\]$", difference.path) is not None
    return difference.aspect in ("values", "shape", "added")


def _adds_key(key):
    """For a dict that gains a key and keeps the others in their order."""

    def check(difference):
        if _is_added(difference):
            return f"[{key!r}]" in difference.path
        is_keys = difference.path.endswith("<keys>") and _in_values(difference)
        return is_keys and difference.new.replace(f"{key!r}, ", "") == difference.old

    return check


FIRST = ("0.1.0",)
BOTH = ("0.1.0", "0.2.0")

# The column "stamp" holds times near 1.7e9, and "gappy" and "visits" have gaps.
_STAMP_IS_A_FEATURE = r"columns=\[[^]]*'stamp'|^data = loader.Table\((?!.*columns=).*nan="
_GAPS_ARE_FILLED = r"^data = loader.Table\(.*nan=-?\d"
_FORMULA_OVERFLOWED = r"loader.Table\('tables/floats'.*'doubled'"
_SCALER_NUMBERS = r"^(\.center|\.scale|\['center'\]\[\d+\]|\['scale'\]\[\d+\])$"
_INSPECT = r"^dict.fromkeys\(command\('inspect'"
_SCALER_STEPS = r"^fitted$|^json.loads.*scaler.json"

CORRECTIONS = [
    Correction(
        BOTH,
        "Batches have new fields, which are empty unless something new is used, and outside their pytree.",
        path=r"\.(collections|links|positions|jet_features|longest|cu_seqlens)(<keys>)?$",
        check=_is_added,
    ),
    Correction(
        BOTH,
        "A formula gets a column in the dataset's type, so it no longer overflows in a file of uint8.",
        path=r"features|^\[0\]$|center|scale|doubled",
        program=_FORMULA_OVERFLOWED,
        check=_in_values,
    ),
    Correction(
        BOTH,
        "A scaler that is fitted to such a formula changes with it.",
        step=r"\.(inverse_)?transform\(",
        program=_FORMULA_OVERFLOWED,
        check=_in_values,
    ),
    Correction(
        BOTH,
        "Kept CSV ids with leading zeros are text, which also counts for more in the default chunk size.",
        path=r"\['code'\]|<pytree>$|^\['chunk_size'\]$",
        program=r"keep=[^=]*'code'",
        check=lambda difference: difference.aspect not in ("raises", "missing"),
    ),
    Correction(
        BOTH,
        "CSV cells are read without the spaces around them.",
        path=r"\['plan'\]",
        program=r"\.csv",
        check=lambda difference: repr(difference.new) == repr(difference.old).replace("' plus", "'plus"),
    ),
    Correction(
        BOTH,
        "A store holds its recipe.",
        step=r"^stored_file",
        path=r"^\['description'\](<keys>$|\['level-loader\.recipe'\])",
        check=lambda difference: (
            _is_added(difference) or difference.new.replace(", 'level-loader.recipe'", "") == difference.old
        ),
    ),
    Correction(
        BOTH,
        "The sample jets lie in another folder of the package.",
        program=r"sample_jets",
        check=lambda difference: (
            repr(difference.new) == repr(difference.old).replace("/trees/", "/kinds/trees/")
        ),
    ),
    Correction(
        FIRST,
        "New loaders shuffle in another order. The old order is compared by resuming the old states.",
        step=r"^epochs\(.*\*\*options",
        path=r"^\['training'\]\[\d\]\[\d+\]",
        program=r"options = .*shuffle=True",
        check=_follows_from_order,
    ),
    Correction(FIRST, "Batches are pytrees.", path=r"<pytree>$", check=_is_added),
    Correction(
        FIRST,
        "Batches of tables and series have new fields.",
        path=r"\.(categories|lengths.*|observed|targets|targets_observed|targets_time_attrs)$",
        check=_is_added,
    ),
    Correction(
        FIRST,
        "An example with padded lists has their lengths.",
        step=r"^examples",
        program=r"max_lengths=",
        check=_adds_key("lengths"),
    ),
    Correction(FIRST, "Scalers have names.", path=r"^\.names", check=_is_added),
    Correction(
        FIRST,
        "Scalers are saved in version 2, with their names.",
        step=r"^json.loads.*scaler.json",
        path=r"^(<keys>|\['version'\]|\['names'\].*)$",
    ),
    Correction(
        FIRST,
        "States are saved in version 2.",
        step=r"^save_state",
        path=r"^(<keys>|\['version'\]|\['cursors'\])$",
    ),
    Correction(
        FIRST,
        "Kept columns, text and labels count against memory, and so in the default chunk size.",
        step=r"^save_state",
        path=r"^\['chunk_size'\]$",
        program=r"(loader.Table|keep=)(?s:.*)options = (?!.*chunk_size)",
    ),
    Correction(
        FIRST,
        "Trees are saved in version 2, with each example's first file and row.",
        step=r"^stored_file",
        path=r"<keys>$|\['version'\]$|\['vocabulary'\]$|level-loader\.store|example\.(file|row)",
    ),
    Correction(
        FIRST,
        "`fit_scaler` leaves out what `nan=` fills in.",
        step=_SCALER_STEPS,
        path=_SCALER_NUMBERS,
        program=_GAPS_ARE_FILLED,
        check=_in_values,
    ),
    Correction(
        FIRST,
        "Features that are scaled by such a fit change with it.",
        path=r"\.features$|^\[0\]$",
        program=rf"{_GAPS_ARE_FILLED}(?s:.*)scaler = fitted",
        check=_in_values,
    ),
    Correction(
        FIRST,
        "`fit_scaler` leaves out the zeros that stand for a leaf's split in the Lund features.",
        step=_SCALER_STEPS,
        path=_SCALER_NUMBERS,
        program=r"features='lund'",
        check=_in_values,
    ),
    Correction(
        FIRST,
        "Lund features that are scaled by such a fit change with it.",
        path=r"\.(contents|inner|leaves)$|^\[3\]$",
        program=r"features='lund'(?s:.*)scaler = fitted",
        check=_in_values,
    ),
    Correction(
        FIRST,
        "A column that float32 would blur is fitted in float64.",
        step=_SCALER_STEPS,
        path=_SCALER_NUMBERS,
        program=_STAMP_IS_A_FEATURE,
        check=_in_values,
    ),
    Correction(
        FIRST,
        "A column that float32 would blur is scaled in float64.",
        path=r"\.features$|^\[0\]$",
        program=rf"({_STAMP_IS_A_FEATURE})(?s:.*)fit_scaler",
        check=_in_values,
    ),
    Correction(
        BOTH,
        "The report of `inspect` has more lines, such as the sizes and the calls that score the files.",
        step=_INSPECT,
        check=lambda difference: _is_added(difference) or difference.path == "<keys>",
    ),
    Correction(
        BOTH,
        "In that report, `by_size` joins the fills, and text is counted without the spaces around it.",
        step=_INSPECT,
        path=r"""^\['fill |^\["  plan .*' plus'""",
        check=lambda difference: difference.aspect == "missing",
    ),
]


def correction_for(release, program, difference):
    for correction in CORRECTIONS:
        if (
            release in correction.releases
            and re.search(correction.step, difference.step)
            and re.search(correction.path, difference.path)
            and re.search(correction.program, program.source)
            and correction.check(difference)
        ):
            return correction
    return None
