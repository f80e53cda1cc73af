"""Run the benchmarks, each in a process of its own: python -m benchmarks [NAME ...]

It ends with status 1 if any missed a target or failed.
"""

import subprocess
import sys

from benchmarks.measure import ROOT

NOT_BENCHMARKS = {"__init__", "__main__", "jets", "measure"}
ALL = sorted({path.stem for path in ROOT.glob("benchmarks/*.py")} - NOT_BENCHMARKS)

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n{name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT).returncode:
        failed.append(name)
sys.exit(f"\nmissed a target or failed: {', '.join(failed)}" if failed else 0)
