import forecast_graph


def test_the_forecaster_beats_repeating_the_last_value():
    ours, last_value = forecast_graph.main(["--epochs", "2"])
    assert ours < 0.85 * last_value


def test_the_forecaster_beats_it_on_a_public_file(shared):
    path = shared / "public" / "graph_series" / "chickenpox.json"
    ours, last_value = forecast_graph.main([str(path), "--epochs", "3"])
    assert ours < 0.85 * last_value
