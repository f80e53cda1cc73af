"""Values that HDF5 files pack or mark, by the CF conventions."""

import pickle

import h5py
import numpy as np
import pyarrow.compute as pc
import pytest

import loader

GAP = np.nan


def written(folder, stored, **attributes):
    with h5py.File(folder / "a.nc", "w") as file:
        file.create_dataset("v", data=stored, compression="gzip").attrs.update(attributes)
        file["other"] = np.arange(len(stored))
    return folder / "a.nc"


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.int16([4, -9, 8]), {"scale_factor": [0.5], "add_offset": 10.0, "_FillValue": -9}, [12, GAP, 14]),
        (np.array([4, 8], ">i2"), {"scale_factor": np.float32(0.25)}, [1, 2]),
        (np.int8([100, 1]), {"scale_factor": np.int8(100), "add_offset": np.int8(1)}, [10_001, 101]),
        (np.int16([[1, -1], [-2, 4]]), {"missing_value": [-1, -2]}, [1, GAP, GAP, 4]),
        (np.float32([1e20, 2]), {"missing_value": 1e20}, [GAP, 2]),
        (np.float32([-999, 2]), {"missing_value": "-999", "_FillValue": np.nan}, [GAP, 2]),
        (np.int8([-56, -1]), {"_Unsigned": np.bytes_("true"), "_FillValue": np.int8(-1)}, [200, GAP]),
        (np.uint8([255, 0]), {"missing_value": -1, "_FillValue": "none"}, [255, 0]),
    ],
)
def test_values_are_unpacked_and_marks_are_gaps(tmp_path, stored, attributes, expected):
    table = loader.Table(written(tmp_path, stored, **attributes), columns="v", nan="allow")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(table)).batch().features.ravel(), expected)


def test_marked_integers_stay_exact_and_a_cut_sees_the_gap(tmp_path):
    path = written(tmp_path, np.int64([2**60 + 1, -1]), _FillValue=-1, scale_factor=1.0, add_offset=0.0)
    table = loader.Table(path, keep="v").where(pc.field("v").is_valid())
    assert table.batch().columns["v"].tolist() == [2**60 + 1]


def test_a_factor_that_is_not_one_number_refuses_only_its_column(tmp_path):
    path = written(tmp_path, np.int16([[1, 2]]), scale_factor=[1.0, 2.0])
    assert len(loader.Table(path, columns="other")) == 1
    with pytest.raises(loader.DataError, match="'v' cannot be read: its attribute scale_factor"):
        loader.Table(path)
