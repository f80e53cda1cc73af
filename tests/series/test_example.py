import forecast_graph
import numpy as np
import pytest

import loader

pytestmark = pytest.mark.slow


def test_the_forecaster_beats_repeating_the_last_value():
    ours, last_value = forecast_graph.main(["--epochs", "2"])
    assert ours < 0.85 * last_value


def test_the_forecaster_beats_it_on_a_public_file(shared):
    path = shared / "public" / "graph_series" / "chickenpox.json"
    ours, last_value = forecast_graph.main([str(path), "--epochs", "3"])
    assert ours < 0.85 * last_value


def test_the_forecaster_beats_it_on_a_table_without_a_graph(tmp_path):
    weeks = np.arange(400)
    table = np.c_[weeks, np.sin(weeks / 2), 5 * np.cos(weeks / 3), weeks % 2]
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header="week,north,south,odd", comments="")
    options = ["--time", "week", "--columns", "north", "south", "--per-node", "--epochs", "3"]
    ours, last_value = forecast_graph.main([str(tmp_path / "a.csv"), *options])
    assert ours < 0.85 * last_value


@pytest.mark.parametrize("per_node", [False, True])
def test_the_masked_mae_equals_a_plain_numpy_one(per_node):
    speeds, graph = forecast_graph.roads(np.random.default_rng(0))
    train, late = loader.GraphSeries(speeds, graph=graph, window=12, horizon=12, missing=0).split(0.8, 0.2)
    scaler = loader.fit_scaler(train, "zscore", per_node=per_node)
    with loader.BatchLoader(late, batch_size=50, layout="packed", scaler=scaler) as batches:
        ours = forecast_graph.masked_mae(forecast_graph.last_value, batches, scaler)

    cut, errors = round(0.8 * len(speeds)), []
    for node, series in enumerate(speeds.T):
        known = speeds[:cut, node] if per_node else speeds[:cut]
        for start in range(cut, len(speeds) - 23):
            past, future = series[start : start + 12], series[start + 12 : start + 24]
            guess = past[past != 0][-1] if past.any() else known[known != 0].mean()
            errors.extend(np.abs(future[future != 0] - guess))
    assert ours == pytest.approx(np.mean(errors), 1e-5)
