"""Run a script on the stand-in: python -m tests.standin SCRIPT [ARGUMENTS]"""

import runpy
import sys
from pathlib import Path

from tests.standin import pretend_gpu

del sys.argv[0]
sys.path.append(str(Path(sys.argv[0]).resolve().parent))
with pretend_gpu() as gpu:
    runpy.run_path(sys.argv[0], run_name="__main__")
print(f"on the stand-in: {gpu.captures} captures, {gpu.replays} replays", flush=True)
