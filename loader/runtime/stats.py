"""The counters behind `BatchLoader.stats`."""

import threading


class Stats:
    """Totals since the loader was made. Any thread may add to them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._values: dict[str, float] = {
            "blocks_read": 0,
            "batches_built": 0,
            "queue_peak": 0,
            "wait_seconds": 0.0,
            "cache_device_bytes": 0,
            "cache_host_bytes": 0,
        }

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self._values[name] += amount

    def peak(self, name: str, value: float) -> None:
        with self._lock:
            self._values[name] = max(self._values[name], value)

    def snapshot(self) -> dict[str, float]:
        with self._lock:
            return dict(self._values)
