"""Everything that concerns a GPU, in one table and within 8 minutes: python -m tests.gpu

It runs the GPU tests, the example with and without replay, and the GPU benchmark, with this interpreter.
Without a GPU it runs them on the stand-in. It fails on a wrong result or an error, never on a rate.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 460


class Jobs:
    """Runs each job in a process of its own, and gathers the table's rows."""

    def __init__(self, folder, on_gpu, seconds=SECONDS):
        self.folder, self.on_gpu = Path(folder), on_gpu
        self.deadline = time.monotonic() + seconds
        self.rows, self.failed = [], False

    def row(self, name, value, good=True):
        self.rows.append(f"{name:<68}{value:>12} {'' if good else 'FAILED'}".rstrip())
        self.failed |= not good

    def run(self, name, arguments, limit=SECONDS, must_finish=True, must_capture=False):
        """What the job printed, even if it failed or ran out of time, and whether it ended well."""
        print(f"running {name}", flush=True)
        began, paths = time.monotonic(), [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
        out, err = self.folder / "out", self.folder / "err"
        with out.open("w") as stdout, err.open("w") as stderr:
            options = {"stdout": stdout, "stderr": stderr, "cwd": ROOT, "env": environment}
            process = subprocess.Popen([sys.executable, *map(str, arguments)], process_group=0, **options)
        try:
            status = process.wait(max(min(limit, self.deadline - began), 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        printed, complaints = out.read_text(), err.read_text()
        good = status == 0 or (status is None and not must_finish)
        if not good:
            print(printed[-6000:], complaints[-4000:], sep="\n", flush=True)
        self.row(name, "out of time" if status is None else f"{time.monotonic() - began:.0f} s", good)
        # A step that falls back to running eagerly is slow, but right.
        fallbacks = re.findall(r"Warning: (graphed runs this step eagerly.*)", complaints)
        self.rows += [f"  {warning}" for warning in dict.fromkeys(fallbacks)]
        if fallbacks and must_capture:
            self.row("  the step is captured", "no", False)
        return printed, good

    def script(self, path):
        return [ROOT / path] if self.on_gpu else ["-m", "tests.standin", ROOT / path]

    def tests(self):
        command = ["-m", "pytest", "-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider"]
        printed, _ = self.run("the GPU tests", command, limit=200)
        for count, outcome in re.findall(
            r"(\d+) (passed|failed|skipped|errors?)", printed.rstrip().rpartition("\n")[2]
        ):
            self.row(f"  {outcome}", count)

    def example(self):
        results = []
        for name, options in {"graphed": [], "eager": ["--eager"]}.items():
            model, plot = self.folder / f"{name}.pt", self.folder / "roc.png"
            options += ["--epochs", 8 if self.on_gpu else 3, "--save", model, "--plot", plot]
            command = [*self.script("examples/train_top_tagger.py"), *options]
            printed, good = self.run(f"the example, {name}", command, limit=90, must_capture=True)
            if good:
                auc = float(re.search(r"test AUC (\S+)", printed)[1])
                results.append((auc, torch.load(model, map_location="cpu")["weights"]))
                self.row("  test AUC", f"{auc:.4f}", auc > 0.9)
        if len(results) == 2:
            (auc, weights), (eager_auc, eager_weights) = results
            gap = torch.stack(
                [(weights[name] - value).abs().max() for name, value in eager_weights.items()]
            ).max()
            # On a GPU the order of atomic sums varies, so even two eager runs drift apart.
            close = abs(auc - eager_auc) <= (1e-2 if self.on_gpu else 1e-3)
            self.row("graphed against eager: the difference in AUC", f"{auc - eager_auc:.4f}", close)
            self.row("  the largest difference in a weight", f"{gap:.1e}", self.on_gpu or bool(gap <= 1e-3))

    def benchmark(self):
        small = ["--device", "cpu", "--jets", 160, "--batch-size", 16, "--rounds", 1, "--no-compile"]
        command = self.script("benchmarks/gpu.py") + ([] if self.on_gpu else small)
        printed, _ = self.run("the benchmark", command, must_finish=False)
        self.rows += [f"  {line[:66]}{line[68:]}".rstrip() for line in printed.splitlines() if len(line) > 68]


def main():
    on_gpu = torch.cuda.is_available()
    card = torch.cuda.get_device_name() if on_gpu else "No GPU: the CPU stand-in, whose rates mean nothing"
    title = f"{card}; torch {torch.__version__}, Python {sys.version.split()[0]}"
    print(title, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        jobs = Jobs(folder, on_gpu)
        for part in (jobs.tests, jobs.example, jobs.benchmark):
            try:
                part()
            except Exception as error:
                jobs.row(f"{part.__name__}: {error!r}", "", good=False)
    print("", title, "-" * 110, *jobs.rows, sep="\n")
    return int(jobs.failed)


if __name__ == "__main__":
    sys.exit(main())
