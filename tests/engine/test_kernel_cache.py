"""A cache of compiled kernels may miss, but never fails a run or gives an old kernel."""

import shutil

import pytest

from tests.fakes import ROOT, run_script

# A package of the same name with nothing else in it, so that each run starts quickly.
RUN = """
import resource, sys
if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
from loader.sums import total
print(total(1), sum(total.stats.cache_hits.values()))
"""
SUMS = """
from loader import constants
from loader.jit import kernel
from loader.helpers import more

@kernel
def total(x):
    return more(x) + constants.LAST
"""
HELPERS = """
from loader.inlining import inline

@inline
def more(x):
    return x + {}
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "loader" / "engine").mkdir(parents=True)
    for name in ("jit.py", "inlining.py", "kernel_cache.py"):
        shutil.copy(ROOT / "loader" / "engine" / name, tmp_path / "loader" / "engine")
    sources = {"__init__": "", "sums": SUMS, "helpers": HELPERS.format(10), "constants": "LAST = 100"}
    for name, source in sources.items():
        (tmp_path / "loader" / f"{name}.py").write_text(source)
    return tmp_path / "loader"


def run(package, *limit):
    env = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
    return tuple(map(int, run_script(RUN, *limit, cwd=package.parent, env=env).split()))


def test_a_changed_helper_or_constant_is_compiled_again_even_if_the_disk_was_full_between(package):
    assert [run(package), run(package)] == [(111, 0), (111, 1)]
    (package / "helpers.py").write_text(HELPERS.format(20))
    (index,) = package.rglob("*.nbi")
    assert run(package, index.stat().st_size + 100) == (121, 0)  # Room for the index, not for the kernel.
    assert run(package) == (121, 0)
    (package / "constants.py").write_text("LAST = 200")
    assert run(package) == (221, 0)


def test_cut_off_files_are_replaced(package):
    run(package)
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = package.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert run(package) == (111, 0)
    assert run(package) == (111, 1)
