from pathlib import Path

import pytest
import torch

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the reference data is not here")
    return SHARED


@pytest.fixture(autouse=True)
def _cpu_unless_marked(request, monkeypatch):
    """Tests marked gpu need one. The others see none, so they behave the same on every machine."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    elif not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session")
def every_kind(tmp_path_factory):
    """A folder with the files of tests/kinds.py."""
    from tests.kinds import write_all

    folder = tmp_path_factory.mktemp("kinds")
    write_all(folder)
    return folder
