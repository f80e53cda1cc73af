"""Checking that the ranks of a process group share out the same epoch, without making any of them wait.

Each rank logs its loops in the group's key-value store, and reads the logs of its two neighbours. A rank
may also loop by itself, say to peek at a batch, so loops cannot be paired by counting them. Instead:

- Only loops that began after the same number of collective operations are compared.
- A loop is judged once it is clearly more than a peek. A synchronous loop, which runs a collective operation
  between its batches as training does, is judged at its second batch. An independent one is judged at its
  end, or after `_LONGEST_PEEK` batches.
- Two ranks are in conflict if each has a judged loop, of the same sort, that the other has not begun.
"""

import json
import os
import weakref
from collections import Counter
from contextlib import suppress
from typing import Any

import torch.distributed

# The settings that decide which examples each rank gets, by their names in error messages.
Sharing = dict[str, Any]

# The events in a log: a loop has begun, was abandoned before being judged, or was judged as either sort.
_BEGUN, _LEFT, _SYNCHRONOUS, _INDEPENDENT = "begun", "left", "synchronous", "independent"
_LONGEST_PEEK = 32


class _Log:
    """The loops that all ranks began at one count of collective operations."""

    def __init__(self, store: Any, collectives: int) -> None:
        self.collectives = collectives
        self._store = store
        self._prefix = f"level-loader/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{collectives}"
        self._rank = torch.distributed.get_rank()
        self._events: dict[int, list[tuple[str, str]]] = {}
        # This rank's loops that have not been judged yet, by the id of what is looped over.
        self.unjudged: dict[int, tuple[weakref.ref[LoopCheck], str]] = {}

    def write(self, event: str, sharing: str) -> None:
        number = self._store.add(f"{self._prefix}/{self._rank}", 1) - 1
        self._store.set(self._key(self._rank, number), f"{event} {sharing}")

    def conflict(self, other: int, sort: str) -> Sharing | None:
        """The settings of the loop that rank `other` ran instead of the one just judged, if they differ.

        Only the first of the two ranks to ask gets them, so that a conflict is reported once.
        """
        ours, theirs = self._read(self._rank), self._read(other)
        mine, yours = _unpaired(ours, theirs, sort), _unpaired(theirs, ours, sort)
        if not 0 < len(mine) <= len(yours) or mine[-1] != len(ours) - 1:
            return None
        counterpart = yours[len(mine) - 1]
        pair = min(self._key(self._rank, mine[-1]), self._key(other, counterpart))
        return json.loads(theirs[counterpart][1]) if self._store.add(f"{pair}/reported", 1) == 1 else None

    def _read(self, rank: int) -> list[tuple[str, str]]:
        events = self._events.setdefault(rank, [])
        while self._store.check([key := self._key(rank, len(events))]):
            event, _, sharing = self._store.get(key).decode().partition(" ")
            events.append((event, sharing))
        return events

    def _key(self, rank: int, number: int) -> str:
        return f"{self._prefix}/{rank}/{number}"


def _unpaired(events: list[tuple[str, str]], others: list[tuple[str, str]], sort: str) -> list[int]:
    """The places in `events` of the judged loops of this sort for which `others` has no equal loop."""
    partners = Counter(sharing for event, sharing in others if event == _BEGUN)
    partners.subtract(sharing for event, sharing in others if event == _LEFT)
    unpaired = []
    for number, (event, sharing) in enumerate(events):
        if event == sort:
            partners[sharing] -= 1
            if partners[sharing] < 0:
                unpaired.append(number)
    return unpaired


_latest_logs: "weakref.WeakKeyDictionary[Any, _Log]" = weakref.WeakKeyDictionary()


def _collectives() -> int | None:
    """How many collective operations this rank has started. `None` once the group is destroyed."""
    group: Any = torch.distributed.group.WORLD
    return None if group is None else group._get_sequence_number_for_group()


class LoopCheck:
    """One loop over `owner`, which ends any older loop over it.

    Nothing is checked if the group has no store, as with MPI, or the process that served it has ended.
    torch raises `RuntimeError` for both.
    """

    def __init__(self, owner: object, sharing: Sharing) -> None:
        self._owner = id(owner)
        self._sharing = json.dumps(sharing)
        self._batches = 0
        self._log: _Log | None = None
        with suppress(RuntimeError):
            self._log = self._begin()

    def step(self, finished: bool) -> None:
        """Call it whenever the trainer comes back from a batch. Raises `ValueError` for a conflict."""
        log = self._log
        if log is None:
            return
        self._batches += 1
        synchronous = _collectives() not in (log.collectives, None)
        if synchronous or finished or self._batches >= _LONGEST_PEEK:
            self._log = None
            with suppress(RuntimeError):
                self._judge(log, _SYNCHRONOUS if synchronous else _INDEPENDENT)

    def _begin(self) -> _Log:
        group: Any = torch.distributed.group.WORLD
        collectives = group._get_sequence_number_for_group()
        log = _latest_logs.get(group)
        if log is None or log.collectives != collectives:
            log = _latest_logs[group] = _Log(group.get_group_store(), collectives)
        for owner, (reference, sharing) in list(log.unjudged.items()):
            older = reference()
            if older is None or owner == self._owner:
                del log.unjudged[owner]
                log.write(_LEFT, sharing)
                if older is not None:
                    older._log = None
        log.write(_BEGUN, self._sharing)
        log.unjudged[self._owner] = weakref.ref(self), self._sharing
        return log

    def _judge(self, log: _Log, sort: str) -> None:
        log.unjudged.pop(self._owner, None)
        if not torch.distributed.is_initialized():
            return
        log.write(sort, self._sharing)
        rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        for other in sorted({(rank - 1) % size, (rank + 1) % size}):
            if theirs := log.conflict(other, sort):
                raise ValueError(_message(rank, other, json.loads(self._sharing), theirs))


def _message(rank: int, other: int, mine: Sharing, theirs: Sharing) -> str:
    differing = [name for name in mine if mine[name] != theirs.get(name)]
    differences = ", ".join(f"{name} ({mine[name]} here, {theirs.get(name)} there)" for name in differing)
    if {"epoch", "batch", "earlier runs"}.issuperset(differing):
        cure = (
            "Each loop takes the next epoch, even one that only looks at a batch. Call set_epoch on every "
            "rank before each epoch, and load a state on every rank."
        )
    else:
        cure = (
            "Give every rank the same: the loader shares the data out itself. A loader that is for one "
            "rank alone takes world_size=1."
        )
    return (
        f"ranks {rank} and {other} would lose and repeat examples, because their loaders differ in "
        f"{differences}. {cure}"
    )
