"""Damage inputs at random. Each must give sound batches, or be refused in our own words.

The long form, with every array access checked, for ROUNDS rounds of each target:

    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/checked python -m tests.fuzz 1000

A round depends on its number alone, so `1 --first N --only TARGET` repeats one.
"""

import argparse
import faulthandler
import json
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import loader
from tests.factors.fuzz import fuzz as fuzz_factors
from tests.fuzz import collections, files, jets, root, saved, series, tables, trees

PACKAGE = str(Path(loader.__file__).parent)
PATIENCE = 120  # Seconds for one round, which may have to compile kernels.


def factor_graphs(rng, folder):
    if fuzz_factors(folder, int(rng.integers(2**31)), 1)["refused"]:
        raise loader.DataError("refused")


TARGETS = {
    target.__name__: target
    for module in (collections, files, jets, root, saved, series, tables, trees)
    for target in (*module.TARGETS, factor_graphs)
}


def is_refusal(error):
    """A DataError, or a complaint about an argument that the package raised itself and no library did."""
    if isinstance(error, loader.DataError):
        return not isinstance(error.__cause__, MemoryError)
    last = traceback.extract_tb(error.__traceback__)[-1]
    ours = last.filename.startswith(PACKAGE) and last.line.startswith("raise ")
    return ours and type(error) in (ValueError, TypeError)


def fuzz(name, rounds):
    """How many inputs were "read", "refused" or "faulty". The first fault at each place is printed."""
    outcomes, places = Counter(read=0, refused=0, faulty=0), set()
    with tempfile.TemporaryDirectory() as folder:
        for number in rounds:
            faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
            try:
                TARGETS[name](np.random.default_rng(number), Path(folder))
                outcomes["read"] += 1
            except Exception as error:
                outcomes["refused" if is_refusal(error) else "faulty"] += 1
                place = type(error), *traceback.extract_tb(error.__traceback__)[-1][:2]
                if not is_refusal(error) and place not in places:
                    places.add(place)
                    print(f"{name}, round {number}:", traceback.format_exc(), file=sys.stderr)
    faulthandler.cancel_dump_traceback_later()
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rounds", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS, metavar="TARGET")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    faults = 0
    for name in options.only:
        outcomes = fuzz(name, range(options.first, options.first + options.rounds))
        print(json.dumps({"target": name, **outcomes}), flush=True)
        faults += outcomes["faulty"]
    sys.exit(faults > 0)
