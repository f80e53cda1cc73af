"""Train the top tagger on several ranks: with NCCL if each has a GPU of its own, and else with gloo.

torchrun --standalone --nproc-per-node 2 examples/train_distributed.py [FILES]
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.parallel import DistributedDataParallel
from treenin import TreeNiN

import loader


def summed_loss(logits, batch):
    """A rank that has one jet fewer than the others ends on a filler row, whose weight is 0."""
    return binary_cross_entropy_with_logits(logits, batch.labels.float(), batch.weights, reduction="sum")


def parallel_backward(model):
    parallel = DistributedDataParallel(model)
    return lambda batch: (summed_loss(parallel(batch), batch) / len(batch.ids)).backward()


def graphed_backward(model):
    """Ranks meet new shapes at different steps, so their exchange stays outside the graphs."""
    own_part = loader.graphed(lambda batch: (summed_loss(model(batch), batch) / len(batch.ids)).backward())

    def backward(batch):
        own_part(batch)
        gradients = [parameter.grad for parameter in model.parameters()]
        means = torch.cat([gradient.flatten() for gradient in gradients]) / dist.get_world_size()
        dist.all_reduce(means)
        for gradient, mean in zip(gradients, means.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))

    return backward


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", help="labelled jet files; by default the shipped ones")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--graphed", action="store_true", help="replay each rank's own part of a step")
    arguments = parser.parse_args()

    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    torch.manual_seed(0)  # So every rank starts from the same weights.

    # Splits and scalers are seeded, so every rank arrives at the same ones.
    options = {"features": "lund"}
    jets = loader.Jets(arguments.files, **options) if arguments.files else loader.sample_jets(**options)
    train, validation = jets.split(0.8, 0.2)
    scaler = loader.fit_scaler(train)

    # In the fixed layout every parameter takes part in every step, even for a batch of fillers alone.
    with loader.BatchLoader(
        train, validation, batch_size=arguments.batch_size, layout="fixed", scaler=scaler
    ) as batches:
        model = TreeNiN().to(batches.device)
        backward = (graphed_backward if arguments.graphed else parallel_backward)(model)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
        for epoch in range(1, arguments.epochs + 1):
            for batch in batches:
                optimizer.zero_grad()
                backward(batch)
                optimizer.step()

            totals = torch.zeros(3, dtype=torch.float64, device=batches.device)
            with torch.no_grad():
                for batch in batches.validation:
                    logits = model(batch)
                    right = ((logits > 0) == batch.labels) & batch.mask
                    totals += torch.stack([summed_loss(logits, batch), right.sum(), batch.mask.sum()])
            dist.all_reduce(totals)
            loss, right, count = totals.tolist()
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: loss {loss / count:.4f}, accuracy {right / count:.3f}, {count:g} jets")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
