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


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only the files that have such tests, as a GPU machine may lack the others' needs."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text(encoding="utf-8") or None
    return None


@pytest.fixture
def standin(monkeypatch):
    """The stand-in for a GPU, even where there is a real one."""
    from tests.standin import pretend_gpu

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pretend_gpu() as gpu:
        yield gpu


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """Tests marked gpu need one, or with `standin=True` make do. The others see none, on every machine."""
    marker = request.node.get_closest_marker("gpu")
    if not marker:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    elif torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    elif marker.kwargs.get("standin"):
        request.getfixturevalue("standin")
    else:
        pytest.skip("there is no GPU")
    return torch.device("cpu")


@pytest.fixture
def graph_log(device, monkeypatch):
    """Each "capture_end" and "replay" of a CUDA graph, in order."""
    events, kind = [], getattr(torch.cuda.CUDAGraph, "func", torch.cuda.CUDAGraph)

    def note(name, method):
        monkeypatch.setattr(kind, name, lambda graph: events.append(name) or method(graph))

    note("capture_end", kind.capture_end)
    note("replay", kind.replay)
    return events


@pytest.fixture(scope="session")
def every_kind(tmp_path_factory):
    """A folder with the files of tests/kinds.py."""
    from tests.kinds import write_all

    folder = tmp_path_factory.mktemp("kinds")
    write_all(folder)
    return folder
