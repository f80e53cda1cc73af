"""Cutting, sorting and truncating an axis. The result says which items stay, and serves every field on it."""

import math
from typing import NamedTuple, Self

import numpy as np

from loader.fields.block import offsets_of
from loader.jit import kernel


class Chosen(NamedTuple):
    """Some items of each example of a block, in an order of their own.

    Attributes:
        stored: the offsets of all items.
        items: the chosen ones, as rows among all, example after example.
        offsets: those of the chosen ones.
    """

    stored: np.ndarray
    items: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, stored: np.ndarray, valid: np.ndarray | None = None) -> Self:
        """All items, or those for which `valid` is true."""
        if valid is None:
            return cls(stored, np.arange(stored[-1]), stored)
        items = np.flatnonzero(valid)
        return cls(stored, items, items.searchsorted(stored))

    @property
    def examples(self) -> np.ndarray:
        """Each chosen item's example."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def positions(self) -> np.ndarray:
        """Each chosen item's place in its stored list."""
        return self.items - np.repeat(self.stored[:-1], np.diff(self.offsets))

    @property
    def places(self) -> np.ndarray:
        """Each chosen item's place among its example's chosen ones."""
        return np.arange(len(self.items)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def where(self, mask: np.ndarray) -> Self:
        """`mask` has an entry for each item that is chosen so far, as have the keys of `largest_first`."""
        rows = np.flatnonzero(mask)
        return self._replace(items=self.items[rows], offsets=rows.searchsorted(self.offsets))

    def largest_first(self, keys: np.ndarray) -> Self:
        """A stable sort within each example."""
        keys = keys.view(np.int64) if keys.dtype.kind in "mM" else keys
        descending = -keys if keys.dtype.kind == "f" else ~keys
        return self._replace(items=self.items[np.lexsort((descending, self.examples))])

    def head(self, count: int) -> Self:
        lengths = np.diff(self.offsets)
        if lengths.max(initial=0) <= count:
            return self
        return self._replace(
            items=self.items[self.places < count], offsets=offsets_of(lengths.clip(max=count))
        )

    def follow(self, links: np.ndarray, examples: np.ndarray) -> tuple[np.ndarray, int]:
        """The new places of the items at these stored positions; -1 if one is negative or its item has gone.

        `examples` has the example of each row of `links`. Also gives the flat index of the first link that is
        past its list, or -1.
        """
        places = np.array(links, np.int64, order="C")
        arrays = (np.require(part, np.int64, ["C", "W"]) for part in (*self, examples))
        return places, _follow(*arrays, places.reshape(len(places), math.prod(places.shape[1:])))

    def find(self, links: np.ndarray, examples: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """As `follow`, for links that name an item by a key. `keys` has one for each chosen item."""
        span = int(keys.max(initial=0)) + 1
        known = np.append(self.examples * span + keys, np.iinfo(np.int64).max)
        order = known.argsort(kind="stable")
        wanted = np.where((links < 0) | (links >= span), -1, examples * span + links)
        found = order[known[order].searchsorted(wanted)]
        return np.where(known[found] == wanted, np.append(self.places, -1)[found], -1)


@kernel
def _follow(
    stored: np.ndarray, items: np.ndarray, offsets: np.ndarray, examples: np.ndarray, links: np.ndarray
) -> int:
    places = np.full(stored[-1], -1, np.int32)
    for example in range(len(offsets) - 1):
        for item in range(offsets[example], offsets[example + 1]):
            places[items[item]] = item - offsets[example]
    for row in range(len(links)):
        first, end = stored[examples[row]], stored[examples[row] + 1]
        for k in range(links.shape[1]):
            if links[row, k] >= end - first:
                return row * links.shape[1] + k
            links[row, k] = -1 if links[row, k] < 0 else places[first + links[row, k]]
    return -1
