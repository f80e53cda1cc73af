"""Which examples pass a `pyarrow.compute` expression."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.columns.formulas import named_by, with_blank_times_null
from loader.columns.kind import ColumnKind
from loader.columns.text_columns import warn_of_spaces
from loader.errors import DataError, missing_name
from loader.kind import Kind
from loader.order.selection import Selection


def passing(selection: Selection, expression: pc.Expression) -> np.ndarray:
    """A mask over the view. Only the columns that the expression names are read."""
    if not isinstance(expression, pc.Expression):
        raise TypeError('where takes a pyarrow.compute expression, such as pc.field("jet_pt") > 600')
    names = _named_columns(expression, selection.kind)
    if isinstance(selection.kind, ColumnKind):
        warn_of_spaces(selection.kind.forms, expression)
    mask = np.zeros(len(selection), bool)
    for positions, table in selection.tables(names):
        numbered = pa.table([*table.columns, np.arange(positions.start, positions.stop)], [*names, "\0row"])
        with _explained(expression):
            numbered = with_blank_times_null(numbered, expression)
            mask[numbered.filter(expression)["\0row"].to_numpy()] = True
    return mask


def _named_columns(expression: pc.Expression, kind: Kind) -> list[str]:
    def type_of(name: str) -> pa.DataType:
        if isinstance(kind, ColumnKind) and (name == "label" or kind.readers[0].has(name)):
            return kind.column_type(name)
        if name not in kind.schema.names:
            raise missing_name("the dataset", "per-example column", name, kind.schema.names)
        return kind.schema.field(name).type

    with _explained(expression):
        types = {name: type_of(name) for name in named_by(expression, type_of)}
        pa.table([pa.nulls(0, found) for found in types.values()], list(types)).filter(expression)
    return list(types)


@contextmanager
def _explained(expression: pc.Expression) -> Iterator[None]:
    try:
        yield
    except (DataError, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"cannot cut on {expression}: {cause}") from None
