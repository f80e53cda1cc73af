"""Which examples pass a `pyarrow.compute` expression."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from loader.engine.selection import Selection
from loader.errors import DataError


def passing(selection: Selection, expression: pc.Expression) -> np.ndarray:
    """A mask over the view. Only the columns that the expression names are read."""
    if not isinstance(expression, pc.Expression):
        raise TypeError('where takes a pyarrow.compute expression, such as pc.field("jet_pt") > 600')
    names = _named_columns(expression, selection.kind.schema)
    mask = np.zeros(len(selection), bool)
    for positions, table in selection.tables(names):
        numbered = pa.table([*table.columns, np.arange(positions.start, positions.stop)], [*names, "\0row"])
        mask[numbered.filter(expression)["\0row"].to_numpy()] = True
    return mask


def _named_columns(expression: pc.Expression, schema: pa.Schema) -> list[str]:
    """The columns without which an expression does not bind. pyarrow has no way to ask it."""

    def failure(names: list[str]) -> Exception | None:
        try:
            pa.schema([schema.field(name) for name in names]).empty_table().filter(expression)
        except pa.ArrowException as error:
            return error
        return None

    text = str(expression)
    candidates = [name for name in schema.names if name in text]
    if error := failure(candidates):
        cause = str(error).partition("\n")[0].partition(" in ")[0]
        raise DataError(
            f"cannot cut on {expression}: {cause}. "
            f"The per-example columns are: {', '.join(schema.names) or 'none'}"
        )
    return [name for name in candidates if failure([other for other in candidates if other != name])]
