import gc
import re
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


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="run one case of each test, except those that are slow, start Python or read the reference data",
    )


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not item.get_closest_marker("first"))
    if not config.option.quick:
        return
    first_cases = {}
    for item in items:
        if not item.get_closest_marker("slow") and "shared" not in item.fixturenames:
            first_cases.setdefault(item.nodeid.partition("[")[0], item)
    chosen = set(first_cases.values())
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = first_cases.values()


def pytest_collection_finish():
    """The imported libraries hold so many objects that each garbage collection would take half a second."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_processes_if_quick(pytestconfig):
    """A new process takes seconds to import torch, so a test that starts one is slow without a marker."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.option.quick:
            patch.setattr("tests.fakes.Popen", lambda *_, **__: pytest.skip("it starts a process"))
        yield


def pytest_ignore_collect(collection_path, config):
    """Skip files with no test to run: a GPU machine may lack their imports, and trainers load slowly."""
    if not collection_path.match("test_*.py"):
        return None
    source = collection_path.read_text(encoding="utf-8")
    if config.option.markexpr == "gpu" and "mark.gpu" not in source:
        return True
    if config.option.quick and re.search(r"(?m)^pytestmark = \[?\s*pytest\.mark\.slow", source):
        return True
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
