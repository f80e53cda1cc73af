"""Validation batches, built once."""

import warnings

import torch

from loader.engine.batch import Batch
from loader.engine.device import Delivery, Transfer
from loader.engine.feed import Feed
from loader.engine.stats import Stats

DEFAULT_CACHE_BYTES = 2**31
HOST_CACHE_BYTES = 2**32


class ValidationCache:
    """Keeps the first batches on the device, the next on the host, and has the feed rebuild the rest.

    Only copies are handed out. When the device is the CPU there is no second tier.
    """

    def __init__(self, feed: Feed, transfer: Transfer, stats: Stats, device_bytes: int) -> None:
        self.length = feed.length
        self._feed = feed
        self._transfer = transfer
        self._stats = stats
        self._device_room = device_bytes
        self._host_room = 0 if transfer.device.type == "cpu" else HOST_CACHE_BYTES
        self._on_device: list[Delivery] = []
        self._on_host: list[Batch] = []
        self._overflowed = False

    @property
    def _held(self) -> int:
        return len(self._on_device) + len(self._on_host)

    def prepare(self) -> None:
        """Start building the batches that are not held."""
        if self._held < self.length:
            self._feed.seek((0, self._held))

    def get(self, number: int) -> Batch:
        """A batch of a pass, which asks for them in order."""
        self._transfer.pace()
        if number < len(self._on_device):
            return self._transfer.receive(self._on_device[number])._map(torch.clone)
        if number < self._held:
            held = self._on_host[number - len(self._on_device)]
            return held._map(lambda tensor: tensor.to(self._transfer.device, copy=True))
        delivery = self._feed.get(0, number)
        batch = self._transfer.receive(delivery)
        if not self._overflowed and self._keep(delivery):
            if self._held == self.length:
                self._feed.close()
            return batch._map(torch.clone)
        return batch

    def clear(self) -> None:
        self._on_device, self._on_host = [], []

    def _keep(self, delivery: Delivery) -> bool:
        size = sum(tensor.nbytes for tensor in delivery.buffers or delivery.batch._tensors())
        if size <= self._device_room and not self._on_host:
            self._on_device.append(delivery)
            self._device_room -= size
            self._stats.add("cache_device_bytes", size)
        elif size <= self._host_room:
            self._on_host.append(delivery.batch.to("cpu"))
            self._host_room -= size
            self._stats.add("cache_host_bytes", size)
        else:
            self._overflowed = True
            warnings.warn(
                f"The validation cache holds {self._held} of {self.length} batches, so the others are "
                "rebuilt in every pass. Raise cache_bytes to keep them all.",
                stacklevel=4,
            )
        return not self._overflowed
