"""What each rank runs under torchrun in test_distributed.py. Rank 0 prints what all of them saw."""

import json
import sys

import torch
import torch.distributed as dist

import loader
from tests.fakes import numbers


def validation_mean(batches):
    totals = sum(
        torch.stack([(b.features[:, 0] ** 2 * b.weights).sum(), b.mask.sum()]) for b in batches.validation
    )
    if dist.is_initialized():
        dist.all_reduce(totals)
    return (totals[0] / totals[1]).item()


def run(source):
    table = loader.Table(source, label="label")
    with loader.BatchLoader(table, table.head(21), batch_size=5, chunk_size=20, device="cpu") as batches:
        epochs = []
        for _ in range(2):
            epochs.append([])
            for batch in batches:
                dist.barrier()  # With unequal steps this would hang.
                epochs[-1].append(batch.ids.tolist())
        return {
            "epochs": epochs,
            "length": len(batches),
            "mean": validation_mean(batches),
            "state": batches.state_dict(),
        }


def refusals():
    """Whether any rank refuses an epoch after rank 0 has looped alone, and after it has peeked at a batch."""
    batches, found = loader.BatchLoader(numbers(120), batch_size=4, chunk_size=16), []
    if dist.get_rank() == 0:
        list(loader.BatchLoader(numbers(120), batch_size=7))
    for peek in (False, True):
        if peek and dist.get_rank() == 0:
            next(iter(batches))
        loop, refused = iter(batches), torch.zeros(1)
        while not refused:
            try:
                if next(loop, None) is None:
                    break
            except ValueError:
                refused += 1
            dist.all_reduce(refused)
        found.append(bool(refused))
    return found


if __name__ == "__main__":
    dist.init_process_group("gloo")
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, [*map(run, sys.argv[1:]), refusals()])
    if dist.get_rank() == 0:
        print(json.dumps(gathered))
    dist.destroy_process_group()
