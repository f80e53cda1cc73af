"""The earlier releases, and the cache of their code, their results and the input files."""

import hashlib
import shutil
import subprocess
import sys
from importlib import metadata

from tests.compare.programs.usage import IMPORT_TWO_WAYS
from tests.compare.running import ROOT, Job

# From the oldest to the newest.
RELEASES = {"0.1.0": "4d6173d", "0.2.0": "0d8e3ce"}
NEWEST = list(RELEASES)[-1]

_LIBRARIES = ("numpy", "torch", "numba", "pyarrow", "scipy", "pandas", "awkward", "uproot", "h5py")
_INPUT_SOURCES = ("tests/compare/inputs/*.py", "tests/tables/writers.py", "tests/factors/graphs.py")
_WORKER_SOURCES = ("tests/compare/toolkit.py", "tests/compare/recording.py", "tests/compare/worker.py")
_TWO_WAYS_SOURCES = ("tests/compare/two_ways.py",)


class Cache:
    """Folders are named for a hash of all that decides their contents, so none can be stale."""

    def __init__(self, folder, public):
        self.folder, self.public = folder, public
        files = sorted(public.rglob("*")) if public else []
        listing = [f"{path} {path.stat().st_size}" for path in files if path.is_file()]
        versions = [sys.version, *map(metadata.version, _LIBRARIES)]
        self.inputs = folder / _digest(*versions, *listing, *_read(_INPUT_SOURCES)) / "inputs"
        self._worker = _digest(*_read(_WORKER_SOURCES))

    def write_inputs(self):
        if not self.inputs.exists():
            from tests.compare.inputs import write_all

            # States recognise files by their bytes, and some formats hold the time of writing.
            shutil.rmtree(self.inputs.parent, ignore_errors=True)
            unfinished = self.inputs.with_suffix(".unfinished")
            unfinished.mkdir(parents=True)
            write_all(unfinished, self.public)
            unfinished.rename(self.inputs)

    def tree(self, release):
        """A folder with the release's package in it."""
        commit = RELEASES[release]
        tree = self.folder / commit
        if not tree.exists():
            archive = subprocess.run(["git", "archive", commit, "loader"], cwd=ROOT, capture_output=True)
            if archive.returncode:
                raise SystemExit(
                    f"Release {release} is the commit {commit}, which git cannot find here. The comparison "
                    "needs a clone with the whole history: in a shallow one, run `git fetch --unshallow`."
                )
            unfinished = tree.with_suffix(".unfinished")
            unfinished.mkdir(parents=True, exist_ok=True)
            subprocess.run(["tar", "-x", "-C", unfinished], input=archive.stdout, check=True)
            unfinished.rename(tree)
        return tree

    def job(self, release, program):
        imported = _read(_TWO_WAYS_SOURCES) if IMPORT_TWO_WAYS in program.steps else []
        name = _digest(self._worker, *imported, *program.steps, "then", *program.reading, program.name)
        return Job(program, self.inputs.parent / RELEASES[release] / name)


def _read(patterns):
    return [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def _digest(*texts):
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
