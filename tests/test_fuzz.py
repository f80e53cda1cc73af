import json

import pytest

from tests.fakes import ROOT, run_python, run_script
from tests.fuzz.__main__ import TARGETS

# Checked kernels have to be compiled anew, so the quick form has them only where stored numbers are indices.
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
# The cache does not know of the bounds checks, so the checked kernels have one of their own.
CHECKING = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build" / "checked")}


@pytest.mark.parametrize("checked", [True, False])
def test_damaged_input_gives_sound_batches_or_is_refused(checked):
    names = [name for name in TARGETS if (name in CHECKED) == checked]
    rounds, env = (60, CHECKING) if checked else (25, None)
    targets = list(
        map(json.loads, run_python("-m", "tests.fuzz", rounds, "--only", *names, env=env).splitlines())
    )
    assert [target["target"] for target in targets if target["read"] and target["refused"]] == names


def test_checked_kernels_see_a_write_past_the_end_through_a_pointer():
    source = """
        import numpy as np, pytest
        from loader.fields.block import Ragged
        from loader.kinds.trees import clustering

        particles = Ragged(np.ones((2, 4)), np.array([0, 2]))
        clustering.cluster(particles, "kt", None)
        clustering.allocate = lambda shape, dtype: np.empty((shape[0] - 1, *shape[1:]), dtype)
        with pytest.raises(IndexError):
            clustering.cluster(particles, "kt", None)
    """
    run_script(source, env=CHECKING)
