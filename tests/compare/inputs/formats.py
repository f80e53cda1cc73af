"""Writes an Arrow table, with its text and lists, in each container. Each file gets several segments."""

import pickle

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import uproot


def dump(path, value):
    path.write_bytes(pickle.dumps(value, protocol=4))


def parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=17)


def arrow(path, table):
    pyarrow.feather.write_feather(table, path, "uncompressed", chunksize=23)


def _awkward_columns(table):
    """Arrow's types all allow nulls, which ROOT's do not."""
    columns = {name: ak.from_arrow(table[name]) for name in table.column_names}
    types = {name: str(column.type.content).replace("?", "") for name, column in columns.items()}
    return {name: ak.enforce_type(column, types[name]) for name, column in columns.items()}


def ttree(path, table):
    columns = _awkward_columns(table)
    with uproot.recreate(path) as file:
        file.mktree("events", {name: column.type.content for name, column in columns.items()})
        for start in range(0, len(table), 19):
            file["events"].extend({name: column[start : start + 19] for name, column in columns.items()})


def rntuple(path, table):
    with uproot.recreate(path) as file:
        file.mkrntuple("events", ak.Array(_awkward_columns(table)))


def hdf5(path, table, group="", **storage):
    with h5py.File(path, "a", track_order=True) as file:
        for name in table.column_names:
            column = table[name].combine_chunks()
            values, dtype = column.to_numpy(zero_copy_only=False), None
            if pa.types.is_string(column.type):
                dtype = h5py.string_dtype()
            elif pa.types.is_list(column.type):
                dtype = h5py.vlen_dtype(column.type.value_type.to_pandas_dtype())
            elif pa.types.is_fixed_size_list(column.type):
                values = np.stack(values)
            file.create_dataset(group + name, data=values, dtype=dtype, **storage)


def compressed_hdf5(path, table):
    hdf5(path, table, compression="gzip", shuffle=True, chunks=True)


CONTAINERS = {
    "rows.parquet": parquet,
    "rows.arrow": arrow,
    "ttree.root": ttree,
    "rntuple.root": rntuple,
    "plain.h5": hdf5,
    "compressed.h5": compressed_hdf5,
}


def in_every_container(folder, table):
    folder.mkdir()
    for name, write in CONTAINERS.items():
        write(folder / name, table)
    dump(folder / "arrow.memory", table)
    dump(folder / "awkward.memory", ak.Array(_awkward_columns(table)))


def lists(rows, dtype):
    return pa.array([np.asarray(row, dtype) for row in rows], pa.list_(pa.from_numpy_dtype(dtype)))
