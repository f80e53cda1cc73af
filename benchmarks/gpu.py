"""Training and loading on a GPU. It needs neither FastJet nor torch_geometric."""

import argparse
from functools import partial

import torch

import loader
from benchmarks.jets import BATCH, jet_files, plain_batch, plain_trees
from benchmarks.measure import drain, race, report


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
        num_workers=8,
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


def training(device, make, examples, compiled, rounds):
    """The rates when fed by the loader, and with every batch already on the device."""
    from train_top_tagger import make_step
    from treenin import TreeNiN

    torch.set_float32_matmul_precision("high" if compiled else "highest")
    step, _ = make_step(TreeNiN().to(device), device, compiled)
    with make() as batches:
        fed = rate(device, examples, lambda: drain(map(step, batches)), rounds)
        held = [batch for _ in range(3) for batch in batches]
    return fed, rate(device, 3 * examples, lambda: drain(map(step, held)), max(rounds // 3, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu checks this script, and means nothing else")
    parser.add_argument("--jets", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    if device.type == "cuda" and not torch.cuda.is_available():
        print("skipped: there is no GPU")
        return
    print(
        torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU",
        "with torch",
        torch.__version__,
    )

    jets = loader.Jets(jet_files(), features="lund").head(arguments.jets)
    scaler = loader.fit_scaler(jets)
    make = partial(loader.BatchLoader, jets, batch_size=BATCH, layout="fixed", scaler=scaler, device=device)
    alone = {}
    for threads in (1, 2, 4, 8):
        with make(threads=threads) as batches:
            alone[threads] = rate(device, len(jets), partial(drain, batches), arguments.rounds)
        report(f"the loader alone, {threads} threads", alone[threads], "jets/s", at_least=500_000)
    report("  the slowest, over one thread", 100 * min(alone.values()) / alone[1], "%", at_least=95)

    plain = baseline(device, jets, scaler)
    report("eager, padded, plain Python behind a DataLoader with 8 workers", plain, "jets/s")
    for compiled in (False,) if arguments.no_compile else (False, True):
        fed, held = training(device, make, len(jets), compiled, arguments.rounds)
        report(
            f"graphed{' and compiled' * compiled}, fixed",
            fed,
            "jets/s",
            at_least=60_000 if compiled else None,
        )
        report("  over the DataLoader", fed / plain, "x", at_least=10)
        report("  over every batch already on the device", 100 * fed / held, "%", at_least=97)


if __name__ == "__main__":
    main()
