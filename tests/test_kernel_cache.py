"""A cache of compiled kernels may miss, but never fails a run or gives an old kernel."""

import ast
import re
import shutil

import pytest

from tests.fakes import ROOT, run_script

# A package of the same name with nothing else in it, so that each run starts quickly.
RUN = """
import resource, sys
if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
from numba.core import event
from loader.sums import total
with event.install_recorder("numba:compile") as compiled:
    print(total(1), int(not compiled.buffer))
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
from loader.jit import inline

@inline
def more(x):
    return x + {}
"""
FIRST = """
from loader.constants import Pair
from loader.jit import kernel

@kernel
def first(pair: Pair):
    return pair.a
"""
FAILING = """
from loader.jit import kernel

@kernel
def fail(calls):
    calls[0] += 1
    raise ValueError
"""


@pytest.fixture
def package(tmp_path):
    (tmp_path / "loader").mkdir(parents=True)
    shutil.copy(ROOT / "loader" / "jit.py", tmp_path / "loader")
    sources = {"__init__": "", "sums": SUMS, "helpers": HELPERS.format(10), "constants": "LAST = 100"}
    for name, source in sources.items():
        (tmp_path / "loader" / f"{name}.py").write_text(source)
    return tmp_path / "loader"


def output(package, script, *arguments, **variables):
    env = {"NUMBA_CACHE_DIR": "", "NUMBA_BOUNDSCHECK": "0", "PYTHONDONTWRITEBYTECODE": "1", **variables}
    return run_script(script, *arguments, cwd=package.parent, env=env).split()


def run(package, *limit, **variables):
    """The kernel's result, and 1 if it came from the cache."""
    return tuple(map(int, output(package, RUN, *limit, **variables)))


def test_a_changed_helper_or_constant_is_compiled_again_even_if_the_disk_was_full_between(package):
    assert [run(package), run(package)] == [(111, 0), (111, 1)]
    (package / "helpers.py").write_text(HELPERS.format(20))
    (index,) = package.rglob("*.nbi")
    assert run(package, index.stat().st_size + 100) == (121, 0)  # Room for the index, not for the kernel.
    assert run(package) == (121, 0)
    (package / "constants.py").write_text("LAST = 200")
    assert run(package) == (221, 0)
    assert sorted(path.suffix for path in package.rglob("*.nb?")) == [".nbc", ".nbi"]  # No old ones are left.


def test_cut_off_files_are_replaced(package):
    run(package)
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = package.rglob(pattern)
        file.write_bytes(file.read_bytes()[:40])
        assert run(package) == (111, 0)
    assert run(package) == (111, 1)


def test_an_unrelated_edit_keeps_the_cache_and_bounds_checking_does_not(package):
    run(package)
    (package / "constants.py").write_text("LAST = 100\nOTHER = 5")
    assert run(package) == (111, 1)
    assert run(package, NUMBA_BOUNDSCHECK="1") == (111, 0)


def test_an_index_that_can_be_neither_read_nor_replaced_does_not_end_a_run(package):
    run(package)
    (index,) = package.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert run(package) == (111, 0)


def test_reordered_fields_of_an_argument_are_compiled_again(package):
    (package / "sums.py").write_text(FIRST)
    script = "from loader.sums import Pair, first; print(first(Pair(a=1, b=2)))"
    for fields in ("a b", "b a"):
        source = f"import collections\nPair = collections.namedtuple('Pair', '{fields}')"
        (package / "constants.py").write_text(source)
        assert output(package, script) == ["1"]


def test_a_kernel_that_raises_runs_once(package):
    (package / "sums.py").write_text(FAILING)
    script = """
        import numpy
        from loader.sums import fail
        calls = numpy.zeros(1, int)
        try:
            fail(calls)
        except ValueError:
            print(calls[0])
    """
    assert output(package, script) == ["1"]


def numba_names(path):
    """The dotted names that a module imports from numba, or reaches through `numba.`."""
    names = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
    return [name for name in names if name.split(".")[0] == "numba"]


def test_the_package_uses_only_public_names_of_numba():
    # numba's guide to extensions uses cgutils. The rest of numba.core is internal.
    public = (
        r"numba(\.(njit|carray|typeof|__version__|core\.cgutils|(config|types|extending)(\.[^\W_]\w*)?))?"
    )
    used = {name for path in (ROOT / "loader").rglob("*.py") for name in numba_names(path)}
    assert "numba.njit" in used
    assert not {name for name in used if not re.fullmatch(public, name)}
    source = (ROOT / "loader" / "jit.py").read_text()
    assert not re.findall(r"\._[a-z]\w*|\b_nrt\b", source)  # Private attributes and options.
