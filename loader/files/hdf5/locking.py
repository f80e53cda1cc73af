"""Keeps h5py's global lock and the garbage collector from deadlocking while a URL is read.

h5py holds its lock while other threads fetch the bytes, and needs it to free any of its objects. A
collection on one of those threads would wait for the lock for ever, and the read for that thread.
"""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from loader.errors import require

_TRIES = 1000  # The collection may be this thread's own, if a finalizer reads.
_PAUSE = 0.001


@contextmanager
def without_collections() -> Iterator[None]:
    """Hold h5py's lock, with the collector switched off and no collection under way.

    The lock comes first, so that one thread at a time switches the collector, and no fork inherits it off.
    """
    for tries in count():
        with require("h5py", "hdf5")._objects.phil:
            enabled = gc.isenabled()
            gc.disable()
            try:
                if tries == _TRIES or not _is_collecting():
                    yield
                    return
            finally:
                if enabled:
                    gc.enable()
        time.sleep(_PAUSE)


def _is_collecting() -> bool:
    """`gc.collect` does nothing during another collection, and otherwise finds at least this cycle."""
    cycle: list[object] = []
    cycle.append(cycle)
    del cycle
    return not gc.collect(0)
