import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn import preprocessing
from torch.utils._python_dispatch import TorchDispatchMode

import loader
from tests.fakes import Numbers, one_batch

MATRIX = np.c_[np.random.default_rng(0).lognormal(size=(300, 3)) - 1, np.full(300, 0.1)].astype(np.float32)
METHODS = {
    "robust": preprocessing.RobustScaler,
    "zscore": preprocessing.StandardScaler,
    "maxabs": preprocessing.MaxAbsScaler,
}


@pytest.mark.parametrize("method", METHODS)
def test_fitting_equals_scikit_learn_on_the_views_rows_and_nodes(method):
    table, jets = loader.Table(MATRIX).split(0.5)[0], loader.sample_jets().head(20)
    for dataset, rows in (
        (table, MATRIX[table.ids]),
        (jets, np.concatenate([jet["content"] for jet in jets])),
    ):
        expected = METHODS[method]().fit_transform(rows.astype(np.float64))
        np.testing.assert_allclose(loader.fit_scaler(dataset, method).transform(rows), expected, 1e-6, 1e-6)


def test_the_statistics_are_the_plain_ones_and_a_constant_feature_gets_scale_one():
    robust, zscore = (loader.fit_scaler(loader.Table(MATRIX), method) for method in ("robust", "zscore"))
    low, median, high = np.percentile(MATRIX.astype(np.float64), [25, 50, 75], axis=0)
    np.testing.assert_allclose([robust.center, robust.scale], [median, [*(high - low)[:3], 1]])
    np.testing.assert_allclose(zscore.scale, [*MATRIX.std(axis=0, dtype=np.float64)[:3], 1])


def test_a_large_dataset_is_fitted_on_a_seeded_sample_from_all_over_it():
    kind = Numbers([100] * 2000, block_size=100)
    kind.chunk_size = 3000
    first, second = (loader.fit_scaler(loader.Dataset(kind)) for _ in range(2))
    assert sum(map(len, kind.reads)) == 2 * 3000
    assert first.center.tolist() == second.center.tolist()
    np.testing.assert_allclose([first.center[0], first.scale[0]], [100_000, 100_000], 0.05)


@pytest.mark.parametrize(
    "fitted",
    [
        *(method() for method in METHODS.values()),
        preprocessing.MinMaxScaler((-1, 3)),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.StandardScaler(with_std=False),
        preprocessing.RobustScaler(with_centering=False, with_scaling=False),
    ],
)
def test_fitted_scikit_learn_scalers_are_taken(fitted):
    expected = fitted.fit_transform(MATRIX.astype(np.float64))
    np.testing.assert_allclose(one_batch(loader.Table(MATRIX), scaler=fitted).features, expected, 1e-6, 1e-6)


def test_sparse_data_is_scaled_but_never_centred():
    sparse = loader.Table(scipy.sparse.csr_array(MATRIX))
    scaled = one_batch(sparse, scaler=loader.fit_scaler(sparse, "maxabs")).features
    np.testing.assert_allclose(scaled, MATRIX / np.abs(MATRIX).max(axis=0), 1e-6)
    with pytest.raises(ValueError, match="centring"):
        loader.fit_scaler(sparse)
    with pytest.raises(ValueError, match="centring"):
        loader.BatchLoader(sparse, scaler=loader.fit_scaler(loader.Table(MATRIX)))


def test_the_inverse_undoes_it_for_arrays_and_tensors():
    scaler = loader.fit_scaler(loader.Table(MATRIX))
    np.testing.assert_allclose(scaler.inverse_transform(scaler.transform(MATRIX)), MATRIX, atol=1e-6)
    tensor = torch.tensor(MATRIX.reshape(30, 10, 4), requires_grad=True)
    restored = scaler.inverse_transform(scaler.transform(tensor))
    torch.testing.assert_close(restored, tensor)
    assert restored.requires_grad


def test_tensors_are_scaled_with_nothing_but_arithmetic_after_the_first_call():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            calls.append(function.overloadpacket.__name__)
            return function(*arguments, **keywords or {})

    scaler, calls = loader.Scaler([1, 2], [3, 4]), []
    tensors = torch.ones(5, 2), torch.ones(5, 2, dtype=torch.float64)
    for tensor in tensors:
        assert scaler.transform(tensor).dtype == tensor.dtype
    with Recording():
        for tensor in tensors:
            scaler.inverse_transform(scaler.transform(tensor))
    assert calls == ["sub", "div", "mul", "add"] * 2


def test_tensors_follow_a_changed_scaler_and_train_after_inference():
    scaler, tensor = loader.Scaler([1, 2], [2, 4]), torch.ones(2, requires_grad=True)
    unused = pickle.dumps(scaler)
    with torch.inference_mode():
        scaler.transform(torch.ones(2))
    assert pickle.dumps(scaler) == unused
    before = scaler.transform(tensor)
    scaler.center[0] = 5
    assert scaler.transform(tensor).tolist() == [-2, -0.25]
    scaler.scale = np.ones(2)
    assert pickle.loads(pickle.dumps(scaler)).transform(tensor).tolist() == [-4, -1]
    assert scaler.inverse_transform(tensor).tolist() == [6, 3]
    before.sum().backward()
    assert tensor.grad.tolist() == [0.5, 0.25]


def test_a_scaler_of_another_width_is_refused():
    for dataset in (loader.Table(MATRIX), loader.sample_jets().head(3)):
        with pytest.raises(ValueError, match="the scaler has 1 features"):
            one_batch(dataset, scaler=loader.Scaler([0], [1]))


def test_saving_is_exact_and_loading_takes_files_as_editors_save_them(tmp_path):
    scaler = loader.fit_scaler(loader.Table(MATRIX))
    scaler.save(tmp_path / "a.json")
    (tmp_path / "b.json").write_text((tmp_path / "a.json").read_text(), "utf-8-sig", newline="\r\n")
    for name in ("a.json", "b.json"):
        loaded = loader.Scaler.load(tmp_path / name)
        assert (loaded.center.tolist(), loaded.scale.tolist()) == (
            scaler.center.tolist(),
            scaler.scale.tolist(),
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 2}', "upgrade"),
        ('{"center": [1]}', "no 'scale'"),
        ('{"center": [1], "scale": [0]}', "zero"),
        ('{"center": [1, 2], "scale": [1]}', "equal-sized"),
        ('{"center": [1', "line 1"),
    ],
)
def test_a_bad_scaler_file_is_named(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(loader.DataError, match=rf"a\.json: .*{cause}"):
        loader.Scaler.load(tmp_path / "a.json")
