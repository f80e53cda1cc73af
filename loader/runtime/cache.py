"""Validation batches, built once."""

import sys
import threading
import warnings
from typing import Any

import numpy as np
import torch

from loader.fields.batch import Batch, map_leaves
from loader.order.position import Position, Schedule
from loader.runtime.device import Delivery, Transfer
from loader.runtime.feed import Feed
from loader.runtime.queue import Abandoned
from loader.runtime.stats import Stats

DEFAULT_CACHE_BYTES = 2**31
HOST_CACHE_BYTES = 2**32


class ValidationCache:
    """Keeps the first batches on the device, the next on the host, and has the feed rebuild the rest.

    Only copies are handed out. When the device is the CPU there is no second tier. Any number of passes may
    go on at once, in any threads.
    """

    def __init__(
        self, feed: Feed, schedule: Schedule, transfer: Transfer, stats: Stats, device_bytes: int
    ) -> None:
        self.length = feed.producer.epochs.length(Position(schedule))
        self._feed = feed
        self._schedule = schedule
        self._transfer = transfer
        self._stats = stats
        self._device_room = device_bytes
        self._host_room = 0 if transfer.device.type == "cpu" else HOST_CACHE_BYTES
        self._held: list[Delivery | Batch] = []
        self._overflowed = False
        self._building = threading.Lock()

    def prepare(self) -> None:
        """Start building the batches that are not held, unless a pass is waiting for one."""
        if self._building.acquire(blocking=False):
            try:
                if len(self._held) < self.length:
                    self._feed.prepare(Position(self._schedule, 0, len(self._held)))
            finally:
                self._building.release()

    def get(self, number: int) -> Batch:
        """A batch of a pass, which asks for them in order."""
        self._transfer.pace()
        held = self._held
        if number >= len(held):
            with self._building:
                if number >= len(held):
                    delivery = self._build(number)
                    batch = self._transfer.receive(delivery)
                    delivery = delivery._replace(batch=batch)  # Some devices are reached only on receipt.
                    if number > len(held) or self._overflowed or not self._keep(delivery, held):
                        return batch
        item = held[number]
        if isinstance(item, Delivery):
            return self._transfer.receive(item)._map(torch.clone)
        return item._map(lambda tensor: tensor.to(self._transfer.device, copy=True))

    def clear(self) -> None:
        self._held = []

    def _build(self, number: int) -> Delivery:
        try:
            delivery = self._feed.take(Position(self._schedule, 0, number)).get()
        except Abandoned:
            raise RuntimeError("the loader is closed") from None
        self._feed.park(Position(self._schedule, 0, number + 1))
        return delivery

    def _keep(self, delivery: Delivery, held: list[Delivery | Batch]) -> bool:
        batch = delivery.batch
        fields: list[Any] = []
        map_leaves(fields.append, batch)
        tensors, text = sum(tensor.nbytes for tensor in batch._tensors()), sum(map(_host_bytes, fields))
        if self._transfer.device.type == "cpu":
            tensors, text = tensors + text, 0
        if tensors <= self._device_room and text <= self._host_room:
            held.append(delivery)
        elif tensors + text <= self._host_room:
            held.append(batch.to("cpu"))
            tensors, text = 0, tensors + text
        else:
            self._overflowed = True
            warnings.warn(
                f"The validation cache holds {len(held)} of {self.length} batches, so the others are "
                "rebuilt in every pass. Raise cache_bytes to keep them all.",
                stacklevel=4,
            )
            return False
        self._device_room -= tensors
        self._host_room -= text
        self._stats.add("cache_device_bytes", tensors)
        self._stats.add("cache_host_bytes", text)
        if len(held) == self.length:
            self._feed.close()
        return True


def _host_bytes(field: Any) -> int:
    """The size of a field that stays a numpy array, with the Python objects in it."""
    if not isinstance(field, np.ndarray):
        return 0
    return field.nbytes + (sum(map(sys.getsizeof, field.flat)) if field.dtype == object else 0)
