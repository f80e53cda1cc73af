import json

from tests.fakes import ROOT, run_python


def test_damaged_input_gives_batches_or_a_data_error_with_bounds_checked():
    # The cache does not know of the bounds checks, so the checked kernels have one of their own.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(ROOT / "build" / "checked")}
    outcomes = json.loads(run_python("-m", "tests.fuzz", 800, env=checked).splitlines()[0])
    for name in ("dicts", "particles", "trees.arrow", "trees.pkl", "a.ft", "sparse.pkl"):
        assert outcomes[f"{name} read"] > 0
        assert outcomes[f"{name} refused"] > 0
