import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn import preprocessing
from torch.utils._python_dispatch import TorchDispatchMode

import loader
from tests.fakes import ROOT, Numbers, one_batch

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


def test_only_a_dataset_is_fitted_on():
    with pytest.raises(TypeError, match=r"takes a dataset.*not ndarray"):
        loader.fit_scaler(MATRIX)


def test_a_kind_of_your_own_may_have_an_attribute_called_features_with_an_underscore():
    kind = Numbers([4])
    kind._features = None
    dataset = loader.Dataset(kind)
    batch = dataset.batch(scaler=loader.fit_scaler(dataset, "maxabs"))
    np.testing.assert_allclose(batch.features[:, 0], np.arange(4) / 3)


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
        ('{"version": 3}', "upgrade"),
        ('{"version": 2, "center": [1], "scale": [1], "names": ["a", "b"]}', "list of 1 names"),
        ('{"center": [1]}', "no 'scale'"),
        ('{"center": [1], "scale": [0]}', "zero"),
        ('{"center": [1, 2], "scale": [1]}', "equal-sized"),
        ('{"center": [1', "line 1"),
        pytest.param(f'{{"center": [{10**400}], "scale": [1]}}', "too large", id="a huge integer"),
        pytest.param("[" * 10**5, "decoding a JSON array", id="nested deep"),
    ],
)
def test_a_bad_scaler_file_is_named(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(loader.DataError, match=rf"a\.json: .*{cause}"):
        loader.Scaler.load(tmp_path / "a.json")


FRAME = pd.DataFrame(MATRIX[:, :3] * [1, 100, 10_000], columns=["a", "b", "c"])


@pytest.mark.parametrize("order", ["abc", "bca", "cab", "bac"])
def test_a_saved_scaler_is_matched_by_name(tmp_path, order):
    loader.fit_scaler(loader.Table(FRAME), "zscore").save(tmp_path / "a.json")
    scaler, frame = loader.Scaler.load(tmp_path / "a.json"), FRAME[list(order)]
    expected = preprocessing.StandardScaler().fit_transform(frame)
    tables = loader.Table(frame), loader.Table(frame.rename(columns=str.upper))
    for scale in (
        lambda scaler: one_batch(tables[0], scaler=scaler).features,
        lambda scaler: tables[1].batch(scaler=scaler).features,
        lambda scaler: scaler.transform(frame),
    ):
        with warnings.catch_warnings(action="error"):
            np.testing.assert_allclose(scale(scaler.matched(order)), expected, atol=1e-5)
        if order != "abc":
            with pytest.warns(UserWarning, match="not reordered.*columns=") as caught:
                np.testing.assert_allclose(scale(scaler), expected, atol=1e-5)
            assert "tests" in caught[0].filename
    scaler.transform(torch.ones(3))
    restored = scaler.matched(order).inverse_transform(torch.tensor(expected))
    np.testing.assert_allclose(restored, frame, atol=1e-2)
    assert scaler.names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "fit", [lambda frame: loader.fit_scaler(loader.Table(frame)), METHODS["robust"]().fit]
)
def test_other_names_warn_and_go_by_position(fit):
    with pytest.warns(UserWarning, match="goes by position: it takes 'b' for 'x'"):
        batch = one_batch(loader.Table(FRAME.rename(columns={"b": "x"})), scaler=fit(FRAME))
    np.testing.assert_allclose(batch.features, METHODS["robust"]().fit_transform(FRAME), atol=1e-5)


def test_a_scaler_or_data_without_names_goes_by_position_in_silence():
    with warnings.catch_warnings(action="error"):
        one_batch(loader.Table(FRAME), scaler=loader.Scaler([0, 0, 0], [1, 2, 3]))
        one_batch(loader.Table(MATRIX[:, :3]), scaler=loader.fit_scaler(loader.Table(FRAME)))


@pytest.mark.parametrize("method", METHODS)
def test_missing_values_are_left_out_of_a_fit(method):
    gappy = FRAME.mask(np.random.default_rng(0).random(FRAME.shape) < 0.3)
    scaler = loader.fit_scaler(loader.Table(gappy, nan="allow"), method)
    expected = [METHODS[method]().fit(gappy[[name]].dropna()).scale_[0] for name in gappy]
    np.testing.assert_allclose(scaler.scale, expected, 1e-5)


@pytest.mark.filterwarnings("ignore:The scaler is for each")
@pytest.mark.parametrize("convert", [np.float32, np.float64, torch.tensor])
@pytest.mark.parametrize("shape", [(4, 5, 3, 2), (4, 15, 2), (0, 2)])
def test_a_scaler_for_each_node_takes_padded_and_packed_shapes(convert, shape):
    center, scale = np.random.default_rng(0).uniform(1, 2, (2, 3, 2))
    values = np.random.default_rng(1).random(shape)
    scaler = loader.Scaler(center, scale)
    scaled = scaler.transform(convert(values))
    np.testing.assert_allclose(scaled, ((values.reshape(-1, 3, 2) - center) / scale).reshape(shape), 1e-5)
    np.testing.assert_allclose(scaler.inverse_transform(scaled), values, atol=1e-6)
    with pytest.raises(ValueError, match=r"for each of 3 nodes, and takes \(\.\.\., 3, 2\)"):
        scaler.transform(convert(np.ones((4, 2))))


def test_a_scaler_for_each_node_is_refused_for_other_data():
    with pytest.raises(ValueError, match="per_node is for a GraphSeries"):
        loader.fit_scaler(loader.Table(MATRIX), per_node=True)
    with pytest.raises(ValueError, match="for each of 2 nodes"):
        one_batch(loader.Table(MATRIX), scaler=loader.Scaler(np.zeros((2, 4)), np.ones((2, 4))))


@pytest.mark.parametrize(
    ("name", "shape", "names"),
    [
        ("scaler_v1.json", (2,), None),
        ("scaler_v1.pickle", (2,), None),
        ("scaler_v2.json", (2,), ["=pt", "η"]),
        ("scaler_v2_nodes.json", (2, 1), ["773869", "767541"]),
    ],
)
def test_stored_scalers_open_whole(name, shape, names):
    path = ROOT / "tests" / "fixtures" / name
    scaler = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else loader.Scaler.load(path)
    assert scaler.names == names and scaler.center.shape == shape
    assert scaler.inverse_transform(torch.full(shape, 10)).flatten().tolist() == [2.5, 38]
