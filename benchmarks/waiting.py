"""The share of its time that a trainer waits for data, after its first batch."""

import ctypes
import tempfile
import time

import torch

import loader
from benchmarks.jets import BATCH, jet_files
from benchmarks.measure import finish, report


def share_waited(jets, step, epochs, chunk_size=None):
    """Timed around `next` rather than read from stats(), so that waits for the GIL count too."""
    with loader.BatchLoader(
        jets, batch_size=BATCH, layout="fixed", chunk_size=chunk_size, device="cpu"
    ) as batches:
        stream = (batch for _ in range(epochs) for batch in batches)
        batch, waited, began = next(stream), 0.0, time.perf_counter()
        while batch is not None:
            step(batch)
            asked = time.perf_counter()
            following = next(stream, None)
            waited += time.perf_counter() - asked
            batch = following
        return 100 * waited / (time.perf_counter() - began)


def main():
    from train_top_tagger import make_step
    from treenin import TreeNiN

    jets = loader.Jets(jet_files(), features="lund")
    step, _ = make_step(TreeNiN(), torch.device("cpu"))
    report("with the example's step", share_waited(jets, step, 2), "%", at_most=3)
    report(
        "with a step that sleeps 2 ms", share_waited(jets, lambda _: time.sleep(0.002), 10), "%", at_most=3
    )
    holding = ctypes.PyDLL(None).usleep  # Calls through PyDLL keep the GIL.
    report("with a step that holds the GIL for 10 ms", share_waited(jets, lambda _: holding(10_000), 3), "%")

    many = loader.Jets(jet_files() * 10, features="lund")
    with tempfile.TemporaryDirectory() as folder:
        many.save(folder)
        for name, streamed in {"a store": loader.Trees(folder), "particles": many}.items():
            waited = share_waited(streamed, lambda _: time.sleep(0.002), 2, len(many) // 10)
            report(
                f"streaming {name} in ten chunks, with a step that sleeps 2 ms",
                waited,
                "%",
                at_most=2 if name == "a store" else None,
            )


if __name__ == "__main__":
    finish(main)
