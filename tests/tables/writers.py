"""Filetensor files, and one table in every format."""

import gzip
import struct

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import uproot

MAGIC = {
    "float32": 0x1E3D4C51,
    "float64": 0x1E3D4C53,
    "int32": 0x1E3D4C54,
    "uint8": 0x1E3D4C55,
    "int16": 0x1E3D4C56,
}


def filetensor_bytes(array):
    sizes = [*array.shape, 1, 1][: max(array.ndim, 3)]
    return struct.pack(f"<ii{len(sizes)}i", MAGIC[array.dtype.name], array.ndim, *sizes) + array.tobytes()


def write(path, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def columns_of(frame):
    return {name: frame[name].to_numpy() for name in frame}


def _ttree(path, frame):
    with uproot.recreate(path) as file:
        file.mktree("events", dict(frame.dtypes))
        for start in range(0, len(frame), 23):
            file["events"].extend(columns_of(frame[start : start + 23]))


def _rntuple(path, frame):
    with uproot.recreate(path) as file:
        file.mkrntuple("events", ak.Array(columns_of(frame)))


def _hdf5(path, frame):
    with h5py.File(path, "w", track_order=True) as file:
        file.update(columns_of(frame))


def _compound_hdf5(path, frame):
    with h5py.File(path, "w") as file:
        file["group/events"] = frame.to_records(index=False)


def _stream(path, frame):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 17)


NAMED = {
    "a.parquet": lambda path, frame: frame.set_axis(pd.Index(np.arange(len(frame)) ** 2)).to_parquet(
        path, row_group_size=19
    ),
    "a.feather": lambda path, frame: pyarrow.feather.write_feather(frame, path, chunksize=13),
    "a.arrow": lambda path, frame: pyarrow.feather.write_feather(frame, path, "uncompressed", chunksize=31),
    "stream.arrow": _stream,
    "ttree.root": _ttree,
    "rntuple.root": _rntuple,
    "table.h5": lambda path, frame: frame.to_hdf(
        path, key="df", format="table", data_columns=[frame.columns[1]]
    ),
    "fixed.h5": lambda path, frame: frame.to_hdf(path, key="df"),
    "plain.h5": _hdf5,
    "compound.h5": _compound_hdf5,
    "a.csv": lambda path, frame: frame.to_csv(path),
    "a.csv.gz": lambda path, frame: frame.to_csv(path, index=False),
    "a.tsv": lambda path, frame: frame.to_csv(path, sep="\t", index=False),
    "excel.CSV": lambda path, frame: frame.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "a.npy": lambda path, frame: np.save(path, frame.to_records(index=False)),
    "a.npz": lambda path, frame: np.savez(path, **columns_of(frame)),
    "packed.npz": lambda path, frame: np.savez_compressed(path, **columns_of(frame)),
}
