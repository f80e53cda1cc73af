"""Ways to spoil bytes, text, JSON data, arrays and tables."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.feather

ODD_INTEGERS = [-2, -1, 0, 1, 2, 3, 7, 255, 2**15, 2**31 - 1, -(2**31)]
WIDE_INTEGERS = [*ODD_INTEGERS, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]
ODD_FLOATS = [0.0, -0.0, 1e-320, 1e-160, 1e-30, 0.5, 1.0, -1.0, 9e29, 1e300, np.inf, np.nan]
ODD_JSON = [None, True, 0, 1, -1, 3, 2**70, 10**400, 1.5, np.nan, "", "x", [], [0], ["x"], [[]], {}, {"x": 1}]
ODD_TEXT = [*'\n\r\t ,;|"\\()-.0\0\xa0\ufeff\u0663', "", "", "NA", "nan", "inf", "1e999", "9" * 25, "x", "1"]
_ITEM_TYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float32", "float64", "string"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def some(rng, **choices):
    """Keywords: about half of these, each with one of its values."""
    return {name: pick(rng, *values) for name, values in choices.items() if rng.random() < 0.5}


def damaged_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at, how = int(rng.integers(len(data) + 1)), rng.integers(10)
        if how == 0:
            del data[at : None if rng.random() < 0.5 else at + 4]
        elif how < 4:
            data[at & ~3 : (at & ~3) + 4] = pick(rng, *ODD_INTEGERS).to_bytes(4, "little", signed=True)
        elif at < len(data):
            data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def overwritten(rng, data, order):
    """As many bytes, with one or two bits or integers changed. Integers need not be aligned."""
    data = bytearray(data)
    for at in rng.integers(len(data) - 3, size=pick(rng, 1, 1, 2)):
        if rng.random() < 0.3:
            data[at : at + 4] = pick(rng, *ODD_INTEGERS).to_bytes(4, order, signed=True)
        else:
            data[at + rng.integers(4)] ^= 1 << rng.integers(8)
    return bytes(data)


def damaged_text(rng, text):
    """With up to three words, marks or lines replaced, repeated or lost."""
    for _ in range(rng.integers(4)):
        parts = re.findall(pick(rng, r"\w+|\W", r"\w+|\W", r".*\n|.+"), text) or [""]
        at, odd = rng.integers(len(parts)), pick(rng, *ODD_TEXT)
        parts[at] = pick(rng, odd, odd, parts[at] + odd, parts[at] * 2, pick(rng, *parts))
        text = "".join(parts[: pick(rng, *[None] * 15, at)])
    return text


def damaged_json(rng, value, odd=ODD_JSON):
    """A copy in which one entry, at any depth, is replaced, repeated or lost."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.08:
        return pick(rng, *odd)
    value = value.copy()
    key, how = pick(rng, *(value if isinstance(value, dict) else range(len(value)))), rng.random()
    if how < 0.1:
        del value[key]
    elif how < 0.2 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = damaged_json(rng, value[key], odd)
    return value


def odd_floats(rng, array):
    """A float64 copy with one odd value, in a few places or in many."""
    array = np.array(array, np.float64)
    array[rng.random(array.shape) < pick(rng, 0, 0.02, 0.1, 0.5)] = pick(rng, *ODD_FLOATS)
    return array


def damaged_table(rng, table):
    """With up to two changes to its values, lengths, types, columns or the JSON in its metadata."""
    for _ in range(pick(rng, 0, 1, 1, 1, 2)):
        at, how, notes = int(rng.integers(table.num_columns)), rng.random(), table.schema.metadata
        if notes and how < 0.35:
            key = pick(rng, *notes)
            text = json.dumps(damaged_json(rng, json.loads(notes[key])))
            table = table.replace_schema_metadata({**notes, key: text})
        elif how > 0.95 and table.num_columns > 1:
            table = table.remove_column(at)
        else:
            table = table.set_column(at, table.column_names[at], _damaged_column(rng, table[at]))
    return table


def _damaged_column(rng, column):
    rows, kind, how = column.to_pylist(), column.type, rng.random()
    item = kind
    while hasattr(item, "value_type"):
        item = item.value_type
    odd = (
        ODD_FLOATS if pa.types.is_floating(item) else WIDE_INTEGERS if pa.types.is_integer(item) else ODD_TEXT
    )
    try:
        if how < 0.15:
            return column.cast(_with_items(kind, pa.type_for_alias(pick(rng, *_ITEM_TYPES))), safe=False)
        if how < 0.22:
            nested, flat = [[row] for row in rows], list(range(len(rows)))
            return pa.array(pick(rng, nested, flat, [None] * len(rows), [[]] * len(rows)))
        at = rng.integers(len(rows))
        rows[at] = damaged_json(rng, rows[at], [*odd, None, None, [], []])
        return pa.array(rows, kind)
    except (pa.ArrowException, OverflowError, TypeError):  # Arrow cannot hold that.
        return _damaged_column(rng, column)


def _with_items(kind, item):
    if not hasattr(kind, "value_type"):
        return item
    return pa.list_(_with_items(kind.value_type, item), getattr(kind, "list_size", -1))


def damaged_store(rng, dataset, folder):
    """The path of a whole Arrow file that holds a damaged form of what `save` writes."""
    whole = folder / type(dataset).__name__
    dataset.save(whole, overwrite=True)
    (path,) = whole.iterdir()
    table = damaged_table(rng, pyarrow.feather.read_table(path))
    pyarrow.feather.write_feather(table, folder / "damaged.arrow", "uncompressed", chunksize=pick(rng, 2, 99))
    return folder / "damaged.arrow"
