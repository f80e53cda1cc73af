"""What every batch has."""

from collections.abc import Callable
from typing import Any, Self

import torch


class Batch:
    """A batch of B rows. Each kind adds its own fields, given here as keywords.

    Attributes:
        ids: int64 (B,), each example's id; -1 in a filler row.
        labels: (B, ...), int64 for classes, 0 in a filler row; `None` without labels.
        weights: float32 (B,), 1 by default, 0 in a filler row.
        mask: bool (B,), false in a filler row.
        columns: the kept columns by name, each (B,). Text and dates are numpy arrays on the host.
        layout: "padded", "packed" or "fixed".
    """

    ids: torch.Tensor
    labels: torch.Tensor | None
    weights: torch.Tensor
    mask: torch.Tensor
    columns: dict[str, Any]
    layout: str

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """This batch with every tensor on `device`."""
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def __repr__(self) -> str:
        shapes = (f"{name}={tuple(v.shape)}" for name, v in vars(self).items() if hasattr(v, "shape"))
        return f"{type(self).__name__}({', '.join(shapes)})"

    def _tensors(self) -> list[torch.Tensor]:
        return [v for v in (*vars(self).values(), *self.columns.values()) if isinstance(v, torch.Tensor)]

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        """A new batch, with `change` applied to each tensor and each host container copied."""

        def apply(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return change(value)
            if isinstance(value, dict):
                return {name: apply(item) for name, item in value.items()}
            return value.copy() if hasattr(value, "copy") else value

        batch = object.__new__(type(self))
        batch.__dict__ = apply(vars(self))
        return batch
