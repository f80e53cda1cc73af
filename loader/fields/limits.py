"""The one limit on what padding may make of a batch."""

from collections.abc import Callable

from loader.errors import DataError

MAX_BATCH_BYTES = 2**31


def check_batch_bytes(size: int, cause: Callable[[], str], cure: str) -> None:
    """Refuse a batch before it is allocated. `cause` names the example to blame, and runs only then."""
    if size > MAX_BATCH_BYTES:
        raise DataError(f"{cause()} would take {size:,} bytes, past the limit of {MAX_BATCH_BYTES:,}. {cure}")
