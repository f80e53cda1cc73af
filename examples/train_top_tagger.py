"""Train the TreeNiN top tagger, on the jets that ship with level-loader or on your own.

python examples/train_top_tagger.py
python examples/train_top_tagger.py jets/*.parquet                  # labels in the files, 1 for top
python examples/train_top_tagger.py --top 'top*.root' --qcd 'qcd*.root'
"""

import argparse
import copy
import importlib.util
import sys
import time

import torch
from sklearn.metrics import roc_auc_score, roc_curve
from tqdm import tqdm
from treenin import TreeNiN, weighted_loss

import loader


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="jet files, globs or folders with labels 0 and 1")
    parser.add_argument("--top", nargs="+", default=[], help="files of top jets only")
    parser.add_argument("--qcd", nargs="+", default=[], help="files of QCD jets only")
    parser.add_argument("--algorithm", default="kt", choices=["kt", "ca", "antikt"])
    parser.add_argument("--features", default="lund", choices=["lund", "kinematic", "momentum"])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="use torch.compile and TF32: slow to start")
    parser.add_argument("--eager", action="store_true", help="call each step directly, without replay")
    parser.add_argument("--plot", default="roc.png", help="where to draw the ROC curve")
    parser.add_argument("--save", default="tagger.pt", help="where to save the model, for predict.py")
    arguments = parser.parse_args()
    if bool(arguments.top) != bool(arguments.qcd) or (arguments.top and arguments.files):
        parser.error("give either files with labels, or both --top and --qcd")
    return arguments


def make_step(model, device, compile_model=False, eager=False):
    """The training step, replayed as a CUDA graph on a GPU, and its learning rate schedule."""
    # Each new float learning rate would need a new capture. A tensor is read anew in each replay.
    rate = torch.tensor(0.002, device=device)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, capturable=True, fused=True)
    forward = torch.compile(model, dynamic=False) if compile_model else model

    def step(batch):
        optimizer.zero_grad()
        loss = weighted_loss(forward(batch), batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    return step if eager else loader.graphed(step, optimizer), schedule


def labels_and_scores(score, batches):
    results = [(batch.labels, score(batch), batch.mask) for batch in batches]
    labels, scores, real = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
    return labels[real], scores[real]  # Without the filler rows.


def plot_roc(labels, scores, path):
    from matplotlib.figure import Figure

    background, signal, _ = roc_curve(labels, scores)
    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="top efficiency", ylabel="QCD rejection", yscale="log", xlim=(0, 1))
    axes.plot(signal[background > 0], 1 / background[background > 0])
    axes.set_title(f"TreeNiN, test AUC {roc_auc_score(labels, scores):.4f}")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=130)


def main():
    arguments = parse_arguments()
    torch.manual_seed(arguments.seed)
    if arguments.compile:
        torch.set_float32_matmul_precision("high")

    options = {"algorithm": arguments.algorithm, "features": arguments.features}
    source = arguments.files or dict.fromkeys(arguments.top, 1) | dict.fromkeys(arguments.qcd, 0)
    jets = loader.Jets(source, **options) if source else loader.sample_jets(**options)
    print(jets)
    if jets[0]["label"] is None or {jet["label"] for jet in jets.head(1, per_class=True)} != {0, 1}:
        sys.exit("The jets need the labels 0 (QCD) and 1 (top). For files of one class, use --top and --qcd.")
    train, validation, test = jets.split(0.6, 0.2, 0.2, seed=arguments.seed)
    scaler = loader.fit_scaler(train)
    batching = {"batch_size": arguments.batch_size, "layout": "fixed", "scaler": scaler}

    with loader.BatchLoader(train, validation, seed=arguments.seed, **batching) as batches:
        model = TreeNiN(features=len(scaler.scale)).to(batches.device)
        step, schedule = make_step(model, batches.device, arguments.compile, arguments.eager)
        score = torch.no_grad()(model)
        score = score if arguments.eager else loader.graphed(score)
        best_auc, best_weights = 0.0, model.state_dict()
        began = time.perf_counter()
        for epoch in range(1, arguments.epochs + 1):
            # With disable=None, tqdm shows its bar only on a terminal.
            shown = tqdm(batches, f"epoch {epoch}", leave=False, unit=" batches", disable=None)
            losses = [step(batch) for batch in shown]
            schedule.step()
            auc = roc_auc_score(*labels_and_scores(score, batches.validation))
            print(f"epoch {epoch:2}: loss {torch.stack(losses).mean():.4f}, validation AUC {auc:.4f}")
            if auc >= best_auc:  # A tie goes to the model that has trained longer.
                best_auc, best_weights = auc, copy.deepcopy(model.state_dict())
        seconds = time.perf_counter() - began
        waited = batches.stats()["wait_seconds"] / seconds
        print(f"trained for {seconds:.0f} s on {batches.device}, {waited:.1%} of it waiting for data")

    model.load_state_dict(best_weights)
    with loader.BatchLoader(test, shuffle=False, **batching) as batches:
        labels, scores = labels_and_scores(score, batches)
    print(f"test AUC {roc_auc_score(labels, scores):.4f}")
    scaling = {"center": scaler.center.tolist(), "scale": scaler.scale.tolist()}
    torch.save({"weights": best_weights, "recipe": jets.recipe, "scaler": scaling}, arguments.save)
    print(f"saved the model to {arguments.save}")
    if importlib.util.find_spec("matplotlib"):
        plot_roc(labels, scores, arguments.plot)
        print(f"drew the ROC curve in {arguments.plot}")
    else:
        print('for a ROC plot, run: pip install ".[plot]"')


if __name__ == "__main__":
    try:
        main()
    except loader.DataError as error:
        sys.exit(f"error: {error}")
