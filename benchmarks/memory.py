"""Peak memory of a whole process at ten times the jets."""

import tempfile
from pathlib import Path

from benchmarks.jets import jet_files
from benchmarks.measure import finish, peak_megabytes, report

EPOCHS = """
import sys, loader
batches = loader.BatchLoader(loader.Jets(sys.argv[1:]), chunk_size=4000, device="cpu")
for epoch in range(2):
    for batch in batches:
        pass
"""
CONVERT = """
import sys
from loader.cli import main
assert main(["convert", *sys.argv[2:], "--output", sys.argv[1], "--overwrite"]) == 0
"""
ONE_BATCH = "import loader; next(iter(loader.BatchLoader(loader.sample_jets().head(1), device='cpu')))"


def main():
    peak_megabytes(ONE_BATCH)  # Compiling takes memory of its own.
    report("a process that has made one batch", peak_megabytes(ONE_BATCH), "MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, command in {"two epochs": [EPOCHS], "convert": [CONVERT, Path(folder, "store")]}.items():
            small, large = (peak_megabytes(*command, *jet_files() * copies) for copies in (1, 10))
            report(name, small, "MB")
            report("  at ten times the jets", large / small, "x", at_most=1.25)


if __name__ == "__main__":
    finish(main)
