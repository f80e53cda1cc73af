"""Tables: the same columns in every format, files whose types differ, and arrays without names."""

import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from tests.compare.inputs import formats
from tests.tables import writers

ROWS = 90


def numbers(seed, rows=ROWS):
    """The labels are sorted, so that the loader has to mix them."""
    rng = np.random.default_rng(seed)
    label = np.sort(rng.integers(0, 3, rows))
    return pd.DataFrame(
        {
            "x": rng.normal(size=rows).astype(np.float32),
            "y": rng.normal(5, 30, rows),
            "n": rng.integers(-4, 5, rows).astype(np.int32),
            "small": rng.integers(0, 200, rows).astype(np.uint8),
            "flag": rng.random(rows) < 0.4,
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(2, 1, rows)),
            "stamp": 1.7e9 + rng.integers(0, 5000, rows) / 4,
            "event": rng.integers(0, 30, rows),
            "label": label,
            "w": rng.uniform(0.2, 3, rows),
            **{f"is_{name}": (label == number).astype(np.int8) for number, name in enumerate("abc")},
        }
    )


def with_text(seed, rows=ROWS):
    rng = np.random.default_rng(seed + 100)
    table = pa.table(writers.columns_of(numbers(seed, rows)))
    added = {
        "plan": rng.choice(["basic", "plus", "é pro", " plus", ""], rows).tolist(),
        "process": rng.choice(["top", "qcd", "higgs"], rows).tolist(),
        "serial": 2**60 + np.arange(rows),
    }
    return _extended(table, added)


def with_lists(seed):
    rng = np.random.default_rng(seed + 200)
    added = {
        "hits": formats.lists([rng.normal(size=n) for n in rng.integers(0, 6, ROWS)], np.float32),
        "cells": formats.lists([rng.integers(0, 9, n) for n in rng.integers(0, 4, ROWS)], np.int32),
        "vector": pa.FixedSizeListArray.from_arrays(rng.normal(size=3 * ROWS), 3),
    }
    return _extended(with_text(seed), added)


def with_arrow_types(seed):
    rng = np.random.default_rng(seed + 300)
    missing = rng.random(ROWS) < 0.2
    added = {
        "met": [{"pt": pt, "phi": phi} for pt, phi in rng.random((ROWS, 2))],
        "day": np.datetime64("2024-01-01", "s") + rng.integers(0, 10**7, ROWS),
        "city": pa.array(rng.choice(["Oslo", "Rome"], ROWS), mask=missing).dictionary_encode(),
        "visits": pa.array(rng.integers(0, 9, ROWS), mask=missing[::-1]),
    }
    return _extended(with_lists(seed), added)


def _extended(table, columns):
    for name, values in columns.items():
        table = table.append_column(name, pa.array(values))
    return table


def write(folder):
    (folder / "numbers").mkdir()
    for seed, (name, write_frame) in enumerate(writers.NAMED.items()):
        write_frame(folder / "numbers" / name, numbers(seed))
    formats.dump(folder / "numbers" / "frame.memory", numbers(20))
    formats.dump(folder / "numbers" / "dict.memory", writers.columns_of(numbers(21)))
    formats.in_every_container(folder / "lists", with_lists(22))
    formats.parquet(folder / "types.parquet", with_arrow_types(23))
    formats.dump(folder / "types.memory", with_arrow_types(24))
    for seed, group in enumerate(["a/", "b/"]):
        formats.hdf5(folder / "groups.h5", with_text(seed), group)
    _write_text(folder / "text")
    _write_parts(folder)
    _write_arrays(folder / "arrays")
    _write_challenge(folder / "utlc")


def _write_text(folder):
    folder.mkdir()
    frame = with_text(30).to_pandas()
    formats.dump(folder / "frame.memory", frame.astype({"process": "category"}))
    frame.to_hdf(folder / "pandas.h5", key="df", format="table", complevel=3)
    frame.to_csv(folder / "plain.csv", index=False)
    frame.to_csv(folder / "plain.csv.gz", index=False)
    frame.to_csv(folder / "headless.csv", index=False, header=False)
    frame.to_csv(folder / "windows.csv", index=False, sep=";", decimal=",", encoding="cp1252", na_rep="?")
    (folder / "titled.csv").write_text("A report\n\n" + frame.to_csv(index=False, sep="|", na_rep="NA"))
    frame.assign(code=[f"{n:05}" for n in frame["small"]]).to_csv(folder / "zeros.csv", index=False)


def _write_parts(folder):
    for number in range(3):
        table = with_text(40 + number, 25 + 10 * number)
        formats.parquet(folder / "alike" / f"{number}.parquet", table)
        formats.parquet(folder / "hive" / f"year={2016 + number}" / "part.parquet", table)
    changes = {
        "wider": lambda frame: frame.astype({"x": "float64", "n": "int64", "small": "int16", "w": "float32"}),
        "floats": lambda frame: frame.astype({"label": "float64", "n": "float32", "event": "int32"}),
        "empty": lambda frame: frame.assign(gappy=None, plan=None),
        "reordered": lambda frame: frame[frame.columns[::-1]],
    }
    for name, change in changes.items():
        frames = [with_text(50 + number, 35).to_pandas() for number in range(3)]
        (folder / name).mkdir()
        frames[0].to_parquet(folder / name / "0.parquet", row_group_size=9)
        change(frames[1]).to_parquet(folder / name / "1.parquet", row_group_size=9)
        change(frames[2]).to_csv(folder / name / "2.csv", index=False)


def _npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _write_arrays(folder):
    rng = np.random.default_rng(60)
    dense = rng.normal(size=(ROWS, 5))
    images = rng.integers(0, 256, (ROWS, 2, 3)).astype(np.uint8)
    sparse = scipy.sparse.csr_matrix(dense * (rng.random(dense.shape) < 0.3))
    files = {
        "dense.npy": _npy(dense),
        "dense.npy.gz": _npy(dense.astype(np.float32)),
        "fortran.npy": _npy(np.asfortranarray(dense)),
        "big_endian.npy": _npy(dense.astype(">f4")),
        "images.npy": _npy(images),
        "dense.ft": writers.filetensor_bytes(dense.astype(np.float32)),
        "images.ft.gz": writers.filetensor_bytes(images),
    }
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    scipy.sparse.save_npz(folder / "sparse.npz", sparse)
    formats.dump(folder / "sparse.pkl", sparse.astype(np.float32))
    for name, value in {"dense": dense, "vector": dense[:, 0], "images": images, "sparse": sparse}.items():
        formats.dump(folder / f"{name}.memory", value)


def _write_challenge(folder):
    rng = np.random.default_rng(70)
    folder.mkdir()
    for part in ("train", "valid", "test"):
        values = rng.integers(0, 256, (40, 6)) * (rng.random((40, 6)) < 0.5)
        arrays = {f"{name}_{part}": values for name in ("ule", "avicenna", "harry", "rita")}
        arrays[f"ule_{part}l"] = rng.integers(0, 2, (40, 3))
        for name, array in arrays.items():
            writers.write(
                folder / "filetensor" / f"{name}.ft", writers.filetensor_bytes(array.astype(np.int32))
            )
        (folder / "sparse").mkdir(exist_ok=True)
        for name in ("ule", "terry"):
            formats.dump(
                folder / "sparse" / f"{name}_{part}.npy", scipy.sparse.csr_matrix(values.astype(float))
            )
