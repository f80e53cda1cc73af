"""This process's place among the ranks, and the check that they all share out the same epoch."""

import json
import os
from typing import Any

import torch.distributed

from loader.errors import whole_number


def in_group() -> tuple[int, int]:
    """The rank and world size of `torch.distributed`, or (0, 1)."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    world_size = whole_number("world_size", in_group()[1] if world_size is None else world_size, 1)
    if rank is None and world_size > 1:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            raise ValueError("give rank along with world_size, or initialise torch.distributed first")
        rank = in_group()[0]
    if whole_number("rank", 0 if rank is None else rank, 0) >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), not {rank}")
    return int(rank or 0), world_size


def check_agreement(data: str, mine: dict[str, Any]) -> None:
    """Compare with the first rank to start on its loader of the same number over this `data`.

    It goes through the process group's store, and so waits for no other rank.
    """
    rank = in_group()[0]
    store = torch.distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
    name = f"level-loader/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{data}"
    number = store.add(f"{name}/loaders of {rank}", 1)
    other, theirs = json.loads(store.compare_set(f"{name}/{number}", "", json.dumps([rank, mine])))
    differences = [
        f"{what} ({mine[what]} here, {theirs[what]} there)" for what in mine if mine[what] != theirs[what]
    ]
    if differences:
        raise ValueError(
            f"ranks {rank} and {other} would lose and repeat examples, because their loaders differ in "
            f"{', '.join(differences)}. Give every rank the same: the loader shares the data out itself."
        )
