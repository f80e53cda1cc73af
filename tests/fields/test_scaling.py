"""Scaling more than one field."""

import json

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import loader
from tests.fakes import ROOT

SAMPLE = ROOT / "loader" / "kinds" / "trees" / "sample.parquet"


def jets(names=("jet_pt", "jet_mass")):
    return loader.Particles(SAMPLE, jet_features=list(names), max_particles=8).head(50)


def test_jet_features_are_scaled_only_by_a_scaler_that_was_fitted_for_them(tmp_path):
    raw = jets().batch().jet_features.numpy()
    plain = loader.fit_scaler(jets(), "zscore")
    loader.fit_scaler(jets(), "zscore", jet_features=True).save(tmp_path / "scaler.json")
    whole = loader.Scaler.load(tmp_path / "scaler.json")
    assert jets().batch(scaler=plain).jet_features.tolist() == raw.tolist()
    assert jets().batch(scaler=whole).features.equal(jets().batch(scaler=plain).features)
    expected = StandardScaler().fit_transform(raw.astype(float))
    for view in (jets(), jets().augmented(drop=0.5), jets().resampled()):
        (batch,) = loader.BatchLoader(view, batch_size=64, layout="fixed", scaler=whole, shuffle=False)
        np.testing.assert_allclose(batch.jet_features[:50], expected, atol=1e-5)
        assert not batch.jet_features[50:].any()


def test_jet_features_are_matched_by_name_and_a_wrong_number_is_refused():
    scaler = loader.fit_scaler(jets(), jet_features=True)
    with pytest.warns(UserWarning, match="another order"):
        swapped = jets(["jet_mass", "jet_pt"]).batch(scaler=scaler)
    assert swapped.jet_features.flip(1).equal(jets().batch(scaler=scaler).jet_features)
    with pytest.raises(ValueError, match="the scaler has 2 features"):
        loader.BatchLoader(jets(["jet_pt"]), scaler=scaler)
    with pytest.raises(ValueError, match="opened with jet_features"):
        loader.fit_scaler(jets([]), jet_features=True)


def test_a_scaler_without_collections_is_written_in_version_2(tmp_path):
    for version, options in ((2, {}), (3, {"jet_features": True})):
        loader.fit_scaler(jets(), **options).save(tmp_path / "scaler.json")
        assert json.loads((tmp_path / "scaler.json").read_text())["version"] == version
