"""Run every benchmark, each in a process of its own: python -m benchmarks [NAME ...]"""

import subprocess
import sys

from benchmarks.measure import ROOT

NAMES = [
    "batches",
    "clustering",
    "waiting",
    "files",
    "memory",
    "planning",
    "tables",
    "series",
    "factors",
    "gpu",
]

for name in sys.argv[1:] or NAMES:
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, check=True)
