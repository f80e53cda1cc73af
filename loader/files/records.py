"""The fields of records, and of lists of records, as columns of their own: `met.pt`, `Jet.pt`."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from loader.files.reader import Reader, shared

FieldPath = tuple[str, ...]
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_WRAPPERS = (*_LISTS, pa.StructType, pa.DictionaryType, pa.BaseExtensionType)
# polars writes view types, which few of pyarrow's functions take. They are cast to these.
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


class NestedColumns:
    """Sets a reader's schema, with a column for each nested field, and extracts those from tables."""

    def __init__(self, reader: Reader, stored: pa.Schema) -> None:
        self.paths: dict[str, FieldPath] = {}  # Only of the columns that must be extracted or cast.
        self._casts: dict[str, pa.DataType] = {}
        reader.schema = stored = shared(stored)
        if not any(isinstance(kind, _WRAPPERS) or kind.id in _VIEWS for kind in stored.types):
            return
        fields, taken, incidental, unlisted = [], set(stored.names), reader.incidental, reader.unlisted
        aliases: dict[str, list[str]] = {}
        for top in stored:
            for path, kind in _members((top.name,), top.type):
                name = ".".join(filter(None, path))
                nested, usable = len(path) > 1, _without_views(kind)
                if nested and name in taken:
                    continue
                fields.append(pa.field(name, usable, top.nullable or nested))
                if nested or usable != kind:
                    self.paths[name] = path
                if usable != kind:
                    self._casts[name] = usable
                if record_in(kind) or (nested and top.name in incidental):
                    reader.incidental |= {name}
                if nested and top.name in unlisted:
                    reader.unlisted = reader.unlisted - {top.name} | {name}
                if nested and path[-1] != name:
                    aliases.setdefault(path[-1], []).append(name)
        reader.schema = shared(pa.schema(fields, stored.metadata))
        known = {name.casefold() for name in taken}
        reader.aliases = {**{k: v for k, v in aliases.items() if k.casefold() not in known}, **reader.aliases}

    def path(self, name: str) -> FieldPath:
        """The stored column that holds a column, followed by the fields that lead to it."""
        return self.paths.get(name, (name,))

    def tops(self, columns: Sequence[str]) -> list[str]:
        """The stored columns that hold these."""
        return list(dict.fromkeys(self.path(name)[0] for name in columns))

    def pick(self, table: pa.Table, columns: list[str]) -> pa.Table:
        if self.paths.keys().isdisjoint(columns):
            return table
        found = []
        for name in columns:
            top, *path = self.path(name)
            column = table[top]
            if path:
                column = pa.chunked_array([_member(chunk, path) for chunk in column.chunks])
            found.append(column.cast(self._casts[name]) if name in self._casts else column)
        return pa.table(found, columns)


def storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def children(kind: pa.DataType) -> list[pa.DataType]:
    """The types directly inside a list or record."""
    kind = storage(kind)
    return [kind.field(index).type for index in range(kind.num_fields)]


def record_in(kind: pa.DataType) -> pa.StructType | None:
    """The record at the bottom of any lists."""
    kind = storage(kind)
    if isinstance(kind, _LISTS):
        return record_in(kind.value_type)
    return kind if isinstance(kind, pa.StructType) else None


def _members(path: FieldPath, kind: pa.DataType) -> Iterator[tuple[FieldPath, pa.DataType]]:
    yield path, kind
    for field in record_in(kind) or ():
        yield from _members((*path, field.name), _wrapped_as(kind, field.type))


def _wrapped_as(outer: pa.DataType, item: pa.DataType) -> pa.DataType:
    """`item` in the lists that `outer` has around its record."""
    outer = storage(outer)
    return _list_like(outer, _wrapped_as(outer.value_type, item)) if isinstance(outer, _LISTS) else item


def _list_like(kind: pa.DataType, item: pa.DataType) -> pa.DataType:
    """A list of `item`, with the fixed size of the list `kind` if that has one."""
    return pa.list_(item, kind.list_size) if isinstance(kind, pa.FixedSizeListType) else pa.large_list(item)


def _member(array: pa.Array, path: Sequence[str]) -> pa.Array:
    if not path:
        return array
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if isinstance(array, pa.StructArray):
        return _member(pc.struct_field(array, [array.type.get_field_index(path[0])]), path[1:])
    mask = array.is_null() if array.null_count else None
    if isinstance(array, pa.FixedSizeListArray):
        size = array.type.list_size
        items = _member(array.values.slice(array.offset * size, len(array) * size), path)
        return pa.FixedSizeListArray.from_arrays(items, size, mask=mask)
    offsets = array.offsets.cast(pa.int64())
    first, last = offsets[0].as_py(), offsets[-1].as_py()
    items = _member(array.values.slice(first, last - first), path)
    return pa.LargeListArray.from_arrays(pc.subtract(offsets, offsets[0]), items, mask=mask)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.DictionaryType) and kind.value_type.id in _VIEWS:
        return pa.dictionary(kind.index_type, _VIEWS[kind.value_type.id], kind.ordered)
    if isinstance(kind, _LISTS) and (item := _without_views(kind.value_type)) != kind.value_type:
        return _list_like(kind, item)
    return _VIEWS.get(kind.id, kind)
