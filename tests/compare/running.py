"""Runs programs in worker processes, and carries on after a program that ends its worker."""

import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tests.compare.differences import Raised, Run
from tests.compare.programs.writer import Program

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Job:
    """A program, the folder that it writes to, and by release the folders that it reads back too."""

    program: Program
    folder: Path
    written: dict = field(default_factory=dict)

    @property
    def started(self):
        return self.folder.with_suffix(".started")

    @property
    def outcome(self):
        return self.folder.with_suffix(".pickle")

    def finish(self, runs):
        self.started.write_bytes(pickle.dumps(runs))
        self.started.replace(self.outcome)

    def runs(self):
        """The `Run` of the "steps", and those of the reading steps on its "own" and each release's folder."""
        return pickle.loads(self.outcome.read_bytes())


def run_jobs(jobs, tree, inputs, processes):
    """Run the jobs that have no outcome yet, with the `loader` in `tree`, from the folder `inputs`."""
    jobs = [job for job in jobs if not job.outcome.exists()]
    for job in jobs:
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        job.started.unlink(missing_ok=True)
    shares = [jobs[first::processes] for first in range(processes)]
    with ThreadPoolExecutor(processes) as pool:
        list(pool.map(partial(_run_share, tree=tree, inputs=inputs), shares))


def _run_share(jobs, tree, inputs):
    while jobs:
        worker = _run_worker(jobs, tree, inputs)
        jobs = [job for job in jobs if not job.outcome.exists()]
        if jobs and not jobs[0].started.exists():
            raise SystemExit(f"The programs cannot be run on {tree}:\n{worker.stderr}")
        if jobs:
            crashed = jobs.pop(0)
            crash = Raised(f"exit status {worker.returncode}", worker.stderr[-2000:])
            crashed.finish({name: Run(crash=crash) for name in ("steps", "own", *crashed.written)})


def _run_worker(jobs, tree, inputs):
    settings = {
        "PYTHONPATH": str(ROOT),
        "PYTHONHASHSEED": "0",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "COLUMNS": "120",
    }
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump(jobs, file)
        file.flush()
        command = [sys.executable, "-m", "tests.compare.worker", tree, file.name]
        return subprocess.run(
            command, cwd=inputs, env=os.environ | settings, capture_output=True, text=True, errors="replace"
        )
