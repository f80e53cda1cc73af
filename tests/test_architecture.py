"""The shape of the package: who imports whom, and what is public."""

import ast
import inspect
import re
import shutil
from graphlib import TopologicalSorter

import pytest

import loader
from tests.fakes import ROOT, run_script

PACKAGE = ROOT / "loader"
FOLDERS = sorted(str(path.parent.relative_to(PACKAGE)) for path in PACKAGE.glob("*/**/__init__.py"))
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """The modules of the package that a file imports, inside functions and for type checking too."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {member if member in MODULES else node.module for member in members}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return names & MODULES.keys()


def part_of(module):
    """Its folder, or for a kind that kind's folder; or its own name if it is in no folder."""
    names = module.split(".")[1:] or ["__init__"]
    return ".".join(names[: 2 if names[0] == "kinds" else 1])


PARTS = {part_of(module): set() for module in MODULES}
for module, path in MODULES.items():
    PARTS[part_of(module)] |= set(map(part_of, imported_by(path))) - {part_of(module)}


@pytest.mark.parametrize(
    "folder", sorted(PARTS.keys() & {f.replace("/", ".") for f in FOLDERS} - {"cli", "kinds"})
)
def test_a_folder_imports_only_what_it_says_it_may(folder):
    allowed = re.search(r"May import: (.*?)\.\n", MODULES[f"loader.{folder}"].read_text(), re.DOTALL)[1]
    allowed = {name.strip() for name in allowed.split(",")}
    assert PARTS[folder] <= allowed
    assert not {f"kinds.{name}" for name in ("trees", "particles", "tables", "series", "factors")} & allowed


def test_imports_run_one_way_between_folders_and_between_modules():
    order = list(TopologicalSorter(PARTS).static_order())
    assert order.index("fields") < order.index("order") < order.index("runtime") < order.index("dataset")
    modules = TopologicalSorter({module: imported_by(path) for module, path in MODULES.items()})
    assert len(list(modules.static_order())) == len(MODULES)


@pytest.mark.parametrize("name", loader.__all__)
def test_every_public_name_has_a_docstring(name):
    public = getattr(loader, name)
    assert public.__doc__
    for base in getattr(public, "__mro__", ()):
        for member, value in vars(base).items():
            if (
                base.__module__.startswith("loader")
                and member[0] != "_"
                and (inspect.isfunction(value) or isinstance(value, property))
            ):
                assert value.__doc__, f"{name}.{member}"


PROCESS_STATE = """
import logging, random, sys, threading, warnings
import numba, numpy, pyarrow, torch
from numba.core import event

def snapshot():
    seeds = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    counts = torch.get_num_threads(), pyarrow.cpu_count(), sys.getswitchinterval(), threading.active_count()
    return seeds, counts, logging.root.level, list(logging.root.handlers)

before = snapshot()
with event.install_recorder("numba:compile") as compiled:
    import loader
print(len(compiled.buffer), *{"sklearn", "pandas", "matplotlib", "uproot", "h5py"} & set(sys.modules))
with loader.BatchLoader(loader.sample_jets().head(50), 0.2, layout="fixed") as batches:
    list(batches), list(batches.validation)
print(snapshot() == before)
"""


def test_importing_compiles_nothing_and_running_changes_nothing_process_wide():
    assert run_script(PROCESS_STATE).split() == ["0", "True"]


def test_the_package_works_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would be made, which stops even the superuser."""
    shutil.copytree(PACKAGE, tmp_path / "loader", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in ["", *FOLDERS]:
        (tmp_path / "loader" / folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    source = """
        import loader, numpy
        print(loader.__file__, len(list(loader.BatchLoader(loader.Table(numpy.ones(300))))))
    """
    nowhere = {
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
        "NUMBA_CACHE_DIR": "",
    }
    assert run_script(source, cwd=tmp_path, env=nowhere).split() == [
        str(tmp_path / "loader" / "__init__.py"),
        "3",
    ]
    assert not list(tmp_path.rglob("*.nbi"))
