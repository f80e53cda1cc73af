"""How many slots each row of a padded batch uses, known on the host wherever its mask has gone.

The lengths belong to the mask tensor and not to the batch, so a mask that is replaced or changed in place
cannot be left with stale ones.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from loader.jit import brief_kernel

# For a mask on a device: its version counter when it arrived, and its lengths.
_REMEMBERED = WeakIdKeyDictionary()


def known(mask: np.ndarray | torch.Tensor) -> np.ndarray | None:
    """The end of each row's last true slot, or `None` if that would have to be read from a device."""
    if isinstance(mask, torch.Tensor):
        version, lengths = _REMEMBERED.get(mask, (None, None))
        if version == _version(mask):
            return lengths
        if not mask.is_cpu:
            return None
        mask = mask.detach().numpy()
    lengths = np.empty(len(mask), np.int64)
    _row_ends(np.ascontiguousarray(mask, bool), lengths)
    return lengths


def carry(originals: Mapping[str, Any], copies: Mapping[str, torch.Tensor]) -> None:
    """Give copies of some masks the lengths of their originals."""
    for name, mask in copies.items():
        if (lengths := known(originals[name])) is not None:
            _REMEMBERED[mask] = _version(mask), lengths


def _version(mask: torch.Tensor) -> int:
    return 0 if mask.is_inference() else mask._version


@brief_kernel
def _row_ends(mask: np.ndarray, ends: np.ndarray) -> None:
    for row in range(len(mask)):
        end = mask.shape[1]
        while end and not mask[row, end - 1]:
            end -= 1
        ends[row] = end
