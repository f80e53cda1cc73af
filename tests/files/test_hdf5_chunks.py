"""Any rows of chunked HDF5 datasets, against h5py's read of the whole."""

import h5py
import hdf5plugin
import numpy as np
import pytest

from loader import DataError
from loader.files.cursor import Cursor
from loader.files.file import File
from loader.files.hdf5.reader import Hdf5Reader
from loader.files.lru import DECODED

FILTERS = [{}, {"compression": "gzip"}, {"compression": "lzf"}, {"shuffle": True}, dict(hdf5plugin.Zstd())]
TYPES = {
    "number": np.dtype(">i4"),
    "vector": np.dtype(("f4", (3,))),
    "word": np.dtype("S4"),
    "text": h5py.string_dtype(),
    "ascii": h5py.string_dtype("ascii"),
    "floats": h5py.vlen_dtype("f4"),
    "integers": h5py.vlen_dtype("i2"),
}


def random_value(rng, name):
    if name in ("word", "text", "ascii"):
        return ("é" if name == "text" else "e") * rng.integers(3) + str(rng.integers(99))
    if name in ("floats", "integers"):
        return rng.integers(0, 99, rng.integers(4)).astype(h5py.check_vlen_dtype(TYPES[name]))
    return rng.integers(0, 99, TYPES[name].shape)


def plain(value):
    return value.decode() if isinstance(value, bytes) else value.tolist()


@pytest.mark.parametrize("seed", range(30))
def test_any_rows_of_any_chunks_equal_h5pys(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size, compound = int(rng.integers(20, 90)), seed % 2
    records = np.empty(size, list(TYPES.items()))
    for name in TYPES:
        for row in range(size):
            records[name][row] = random_value(rng, name)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, data in ({"all": records} if compound else {n: records[n] for n in TYPES}).items():
            chunks = (int(rng.integers(1, 20)), *(2 for _ in data.shape[1:]))
            file.create_dataset(name, data=data, chunks=chunks, **FILTERS[seed % len(FILTERS)])
    with h5py.File(tmp_path / "a.h5") as file:
        stored = file["all"][:] if compound else {name: file[name][:] for name in TYPES}
    reader = Hdf5Reader(File(str(tmp_path / "a.h5")))
    for _ in range(6):
        rows = np.sort(rng.choice(size, rng.integers(1, size), replace=False))
        found = Cursor(reader, 0, list(TYPES), int(rng.integers(1, size))).take(rows)
        for name in TYPES:
            assert found[name].type == reader.field(name).type
            assert found[name].to_pylist() == [plain(value) for value in stored[name][rows]]


def test_the_lists_of_a_kept_chunk_count_towards_the_memory_limit(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        lists = file.create_dataset("x", (40,), TYPES["floats"], chunks=(10,), compression="gzip")
        for row in range(40):
            lists[row] = np.ones(1000, "f4")
    monkeypatch.setattr("loader.files.hdf5.reader.DECODED", kept := type(DECODED)(10**6))
    reader = Hdf5Reader(File(str(tmp_path / "a.h5")))
    Cursor(reader, 0, ["x"], 1).take(np.array([3]))
    assert 10 * 4000 <= kept.held < 11 * 4000


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (np.zeros(9000, [("x", "f4")]), np.ones(9000, [("x", "f4"), ("wide", "S2000")])),
        (np.zeros(9000), np.ones(10)),
    ],
    ids=["wider", "shorter"],
)
def test_a_remote_file_that_is_replaced_overruns_no_array_and_hangs_no_read(tmp_path, monkeypatch, old, new):
    """A remote file is checked only after a read."""

    def write(data):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.create_dataset("x", data=data, compression="gzip", chunks=(10,))

    monkeypatch.setattr("loader.files.remote._SMALL_READ", 0)
    write(old)
    reader = Hdf5Reader(File((tmp_path / "a.h5").as_uri()))
    write(new)
    with pytest.raises(DataError, match="has changed"):
        Cursor(reader, 0, ["x"], 9000).take(np.arange(9000))
