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


CORRECTIONS = []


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
