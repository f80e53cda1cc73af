"""A few rounds of each fuzzer."""

import json

import pytest

from tests.fakes import ROOT, run_script
from tests.fuzz.__main__ import TARGETS, fuzz

# The damaged inputs get all sorts of warnings.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

# Kernels with bounds checks have to be compiled anew, so only targets with stored indices get them.
CHECKED = [
    "graphs",
    "file_bytes",
    "root_files",
    "odd_momenta_as_trees",
    "binary_links",
    "parent_links",
    "saved_trees",
    "factor_graphs",
]
# In a cache of their own they do not evict the ordinary kernels. Unoptimised, they compile faster.
CHECKING = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build" / "checked"), "NUMBA_OPT": "0"}
WITH_CHECKS = """
    import json, sys, warnings
    import numpy as np, pytest
    from loader.fields.block import Ragged
    from loader.kinds.trees import clustering
    from tests.fuzz.__main__ import fuzz

    # The checks must see a write past the end, even through a pointer.
    particles = Ragged(np.ones((2, 4)), np.array([0, 2]))
    clustering.cluster(particles, "kt", None)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(IndexError):
        patch.setattr(clustering, "allocate", lambda shape, kind: np.empty((shape[0] - 1, *shape[1:]), kind))
        clustering.cluster(particles, "kt", None)

    warnings.simplefilter("ignore")
    sys.stderr = sys.__stdout__
    print(json.dumps({name: fuzz(name, range(40)) for name in sys.argv[1:]}))
"""


def is_clean(outcomes):
    """No input was faulty, and the damage was neither always nor never fatal."""
    return not outcomes["faulty"] and outcomes["read"] and outcomes["refused"]


@pytest.mark.parametrize("name", [name for name in TARGETS if name not in CHECKED])
def test_damaged_input_gives_sound_batches_or_is_refused(name):
    assert is_clean(fuzz(name, range(16)))


@pytest.mark.first
def test_no_kernel_goes_out_of_bounds_on_damaged_indices():
    printed = run_script(WITH_CHECKS, *CHECKED, env=CHECKING)
    outcomes = json.loads(printed.splitlines()[-1])
    assert [name for name in CHECKED if is_clean(outcomes[name])] == CHECKED, printed
