"""Planning at scale, and the cost of resuming."""

from functools import partial

import loader
from benchmarks.jets import jet_files
from benchmarks.measure import finish, in_new_process, race, report

# A tenth of the jets, in whole batches.
CHUNK = 157 * 128

PLAN = """
import sys, time, loader

class Fake(loader.Kind):
    segment_sizes = [100_000] * 1000
    sequential = sys.argv[1] == "True"
    def read(self, segment, rows):
        return {}

list(loader.BatchLoader(loader.Table({"x": [1.0]}), device="cpu"))  # Loads the kernels.
began = time.perf_counter()
batches = loader.BatchLoader(loader.Dataset(Fake()), rank=37, world_size=64, device="cpu")
loads = batches._planned.epochs.loads(batches._loops.upcoming)
assert sum(len(load.chunk.order()) for load in loads) == 10**8 // 64
print(time.perf_counter() - began, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def first_batch(jets, state):
    with loader.BatchLoader(jets, chunk_size=CHUNK, device="cpu") as batches:
        batches.load_state_dict(state)
        next(iter(batches))


def main():
    for sequential in (False, True):
        seconds, kilobytes = map(float, in_new_process(PLAN, sequential))
        report(
            f"a plan for 1 of 64 ranks, 10^8 examples, {'streamed' if sequential else 'seeking'} files",
            seconds,
            "s",
            at_most=0.5,
        )
        report("  the whole process", kilobytes / 1024, "MB", at_most=1000)

    jets = loader.Jets(jet_files() * 10)
    with loader.BatchLoader(jets, chunk_size=CHUNK, device="cpu") as batches:
        states = [batches.state_dict(), *(batches.state_dict() for _ in batches)]
    # Just into a chunk, so that nearly all of it is read.
    chosen = {"fresh": states[0], "resumed": states[len(states) * 9 // 10]}
    times = race({name: partial(first_batch, jets, state) for name, state in chosen.items()}, 5)
    report("the first batch of a fresh start", times["fresh"], "s")
    report("  resumed at 90% of the epoch", times["resumed"] / times["fresh"], "x", at_most=2)


if __name__ == "__main__":
    finish(main)
