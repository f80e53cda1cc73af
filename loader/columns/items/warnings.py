"""Warnings about collections that can be read, but perhaps not as the user meant."""

from collections.abc import Iterable, Sequence

from loader.columns import values
from loader.columns.items.columns import VALID, ItemColumn
from loader.columns.names import groups_of, member
from loader.errors import warn
from loader.files.reader import Reader


def of_hidden_formulas(collection: str, reader: Reader, columns: Iterable[ItemColumn]) -> None:
    """A member under the collection's prefix goes before a defined list that has its short name."""
    for name, sources, _ in columns:
        if reader.is_computed(name) and sources[0] != name and values.is_list(reader.field(name).type):
            warn(
                f"The collection {collection!r} takes {name!r} from {sources[0]!r}, and not from "
                f"define[{name!r}]. Give the formula the name {reader.resolve(sources[0])!r}, or a new one."
            )


def of_unused_mask(collection: str, prefix: str, reader: Reader, used: Sequence[str]) -> None:
    """For a collection with no mask and no cut, whose padding would count as items."""
    stored = reader.inputs(used)
    groups = [prefix, *sorted(group for name in stored for group in groups_of(reader.stored, name))]
    masks = (member(reader, group, name) for group in groups for name in (VALID, "mask"))
    taken = set(map(reader.resolve, stored))
    for mask in filter(None, masks):
        (column, *others) = reader.fitting(mask)
        if others or column in reader.faults or column in taken:
            continue
        if values.fixed_shape(reader.field(mask).type):
            warn(
                f"Every slot of the collection {collection!r} counts as an item, though the file has the "
                f"mask {column!r}. To leave out padding, give the Collection a where= on that column."
            )
            return
