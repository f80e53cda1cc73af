import runpy
import sys

from tests.fakes import ROOT


def test_the_example_learns_from_event_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_from_events.py"])
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.75  # Always saying "signal" gives 0.63.
