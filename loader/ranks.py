"""This process's place among the ranks."""

import torch.distributed

from loader.errors import whole_number


def _has_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def in_group() -> tuple[int, int]:
    """The rank and world size of `torch.distributed`, or (0, 1)."""
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if _has_group() else (0, 1)


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Check a loader's `rank` and `world_size`, and take those that are `None` from the process group."""
    world_size = whole_number("world_size", in_group()[1] if world_size is None else world_size, 1)
    if rank is None and world_size > 1:
        if not _has_group():
            raise ValueError("give rank along with world_size, or initialise torch.distributed first")
        rank = in_group()[0]
    if whole_number("rank", 0 if rank is None else rank, 0) >= world_size:
        raise ValueError(f"rank must be below world_size ({world_size}), not {rank}")
    return int(rank or 0), world_size
