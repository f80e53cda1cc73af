"""Training and loading on a GPU. It needs neither FastJet nor torch_geometric.

Rates are printed beside their targets. They depend on the machine, so only an error makes it fail.
"""

import argparse
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import torch

import loader
from benchmarks import measure, padding
from benchmarks.jets import BATCH, jet_files, plain_batch, plain_trees
from benchmarks.measure import drain, race

CHUNKS = 10
TRAINING_TARGET, DELIVERY_TARGET = 60_000, 500_000


def rate(device, examples, epoch, rounds):
    def finished():
        epoch()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    finished()  # With the round that `race` adds, this lets rare shapes be captured before the timing.
    return examples / race({"epoch": finished}, rounds)["epoch"]


def baseline(device, jets, scaler):
    """The same model, run eagerly on padded batches from plain Python behind a DataLoader."""
    from treenin import TreeNiN

    from tests.trees.padded_model import padded_logits

    trees = [{**tree, "content": scaler.transform(tree["content"])} for tree in plain_trees(jets)]
    batches = torch.utils.data.DataLoader(
        trees,
        BATCH,
        True,
        collate_fn=plain_batch,
        num_workers=8 if device.type == "cuda" else 1,
        persistent_workers=True,
        pin_memory=device.type == "cuda",
    )
    model = TreeNiN().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)

    def epoch():
        for levels, children, n_inners, contents, n_level, labels in batches:
            levels, children, contents, labels = (
                t.to(device, non_blocking=True) for t in (levels, children, contents, labels)
            )
            logits = padded_logits(model, levels, children, n_inners, contents, n_level)
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.float()).backward()
            optimizer.step()

    return rate(device, len(jets), epoch, 1)


class Parts:
    """The parts of the benchmark, in order. Those that compile are last, since they take longest."""

    names = (
        "loading",
        "eager",
        "graphed",
        "streamed",
        "plain",
        "padding",
        "packed",
        "compiled",
        "packed_compiled",
    )

    def __init__(self, device, count, batch_size, rounds):
        self.device, self.batch_size, self.rounds = device, batch_size, rounds
        self.jets = loader.Jets(jet_files(), features="lund").head(count)
        self.scaler = loader.fit_scaler(self.jets)
        self.rates = {}

    def report(self, name, value, unit, at_least=None):
        if at_least is None or self.device.type == "cuda":
            measure.report(name, value, unit, at_least=at_least)
        else:
            measure.report(name, value, f"{unit:<10}at least {at_least:,} on a GPU")

    def compare(self, name, upper, lower, at_least=None):
        if upper in self.rates and lower in self.rates:
            self.report(f"  {name}", self.rates[upper] / self.rates[lower], "x", at_least)

    def batches(self, jets=None, **options):
        options |= {"batch_size": self.batch_size, "layout": "fixed", "scaler": self.scaler}
        return loader.BatchLoader(self.jets if jets is None else jets, device=self.device, **options)

    def delivered(self, batches):
        with batches:
            return rate(self.device, len(self.jets), partial(drain, batches), self.rounds)

    def training(self, name, batches, rounds, at_least=None, **options):
        """The rate when fed by the loader, and its share of that with every batch already on the device."""
        from train_top_tagger import make_step
        from treenin import TreeNiN

        step, _ = make_step(TreeNiN().to(self.device), self.device, **options)
        with batches:
            fed = rate(self.device, len(self.jets), lambda: drain(map(step, batches)), rounds)
            epochs = min(rounds, 3)
            held = [batch for _ in range(epochs) for batch in batches]
        self.report(name, fed, "jets/s", at_least)
        best = rate(self.device, epochs * len(self.jets), lambda: drain(map(step, held)), rounds // epochs)
        self.report("  over every batch already on the device", 100 * fed / best, "%", at_least=97)
        return fed

    def loading(self):
        alone = {}
        for threads in (1, 2, 4, 8):
            alone[threads] = self.delivered(self.batches(threads=threads))
            self.report(f"the loader alone, {threads} threads", alone[threads], "jets/s", DELIVERY_TARGET)
        self.report("  the slowest, over one thread", 100 * min(alone.values()) / alone[1], "%", at_least=95)

    def eager(self):
        self.rates["eager"] = self.training("eager, fixed", self.batches(), 1, eager=True)

    def graphed(self):
        self.rates["graphed"] = self.training("graphed, fixed", self.batches(), self.rounds, TRAINING_TARGET)
        self.compare("replay's gain: over eager, fixed", "graphed", "eager")

    def streamed(self):
        chunk_size = len(self.jets) // CHUNKS
        files = self.delivered(self.batches(chunk_size=chunk_size))
        self.report(f"the loader alone, clustering {CHUNKS} or more chunks from files", files, "jets/s")
        with tempfile.TemporaryDirectory() as folder:
            self.jets.save(Path(folder) / "store")
            store = partial(self.batches, loader.Trees(Path(folder) / "store"), chunk_size=chunk_size)
            name = f"{CHUNKS} or more chunks from a store"
            self.report(f"the loader alone, {name}", self.delivered(store()), "jets/s", DELIVERY_TARGET)
            self.training(f"graphed, {name}", store(), self.rounds)

    def plain(self):
        self.rates["plain"] = baseline(self.device, self.jets, self.scaler)
        self.report("eager, padded, plain Python behind a DataLoader", self.rates["plain"], "jets/s")
        self.compare("the loader's gain: eager, fixed, over this", "eager", "plain")
        self.compare("both gains: graphed, fixed, over this", "graphed", "plain", at_least=10)

    def padding(self):
        padding.run(self.device, len(self.jets), min(self.rounds, 2), 1, targets=(None, None))

    def packed(self, name="graphed", **options):
        """A transformer on one packed shape, which holds about as many jets as the other parts' batches."""
        from set_transformers import PackedTransformer
        from train_top_tagger import make_step

        particles = loader.Particles(jet_files()).head(len(self.jets))
        filling = {"budget": 64 * self.batch_size, "layout": "fixed", "scaler": loader.fit_scaler(particles)}
        step, _ = make_step(PackedTransformer(7).to(self.device), self.device, **options)
        with loader.BatchLoader(particles, device=self.device, **filling) as batches:
            fed = rate(self.device, len(particles), lambda: drain(map(step, batches)), min(self.rounds, 3))
        self.report(f"a transformer on one packed shape, {name}", fed, "jets/s")

    def packed_compiled(self):
        torch.set_float32_matmul_precision("high")
        self.packed("graphed and compiled, TF32", compile_model=True)

    def compiled(self):
        torch.set_float32_matmul_precision("high")
        name = "graphed and compiled, TF32, fixed"
        self.training(name, self.batches(), self.rounds, TRAINING_TARGET, compile_model=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu checks this script, and means nothing else")
    parser.add_argument("--jets", type=int, default=20_000)
    parser.add_argument("--batch-size", type=int, default=BATCH)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    print(card, "with torch", torch.__version__, flush=True)

    parts, failed = Parts(device, arguments.jets, arguments.batch_size, arguments.rounds), False
    for name in Parts.names:
        if arguments.no_compile and name.endswith("compiled"):
            continue
        try:
            getattr(parts, name)()
        except Exception:
            traceback.print_exc()
            print(f"{name:<68}{'FAILED':>12}", flush=True)
            failed = True
    if failed:
        sys.exit(1)


if __name__ == "__main__":
    main()
