"""Which segments are alike, from what is known of their classes without reading them."""

from collections.abc import Hashable, Sequence
from typing import Any

from loader.columns.targets import Target
from loader.files.reader import Reader

# With few files, each is a group of its own, since files are often one class each.
_MAX_FILE_GROUPS = 16
_MAX_GROUPS = 48


def segment_groups(
    readers: Sequence[Reader], labels: Sequence[Target | None], mapped: Sequence[Any]
) -> list[int] | None:
    """`Kind.groups`: by file and class, by class, or by file, whichever first gives a few groups.

    `mapped` has the label that the source's mapping gives each file.
    """
    hints: list[Hashable] = []
    for reader, label, given in zip(readers, labels, mapped, strict=True):
        if label and label.whole and len(label.columns) == 1:
            hints += reader.likeness(reader.resolve(label.columns[0]))
        else:
            hints += [given] * len(reader.segments)
    files = [file for file, reader in enumerate(readers) for _ in reader.segments]
    choices: list[tuple[Sequence[Hashable], int]] = [
        (list(zip(files, hints, strict=True)), _MAX_FILE_GROUPS),
        (hints, _MAX_GROUPS),
        (files, _MAX_FILE_GROUPS),
    ]
    for keys, limit in choices:
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        if 1 < len(numbers) <= limit:
            return [numbers[key] for key in keys]
    return None
