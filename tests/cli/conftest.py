import re
import shlex
import warnings

import pyarrow.compute as pc
import pytest

import loader
from loader.cli import main


class Output:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    def line(self, name):
        (found,) = re.findall(rf"^{name} +(.*)$", self.out, re.MULTILINE)
        return found

    def column(self, name):
        """The type, gaps and values in a column's row."""
        (found,) = re.findall(rf"^  {re.escape(name)}  +(.*)$", self.out, re.MULTILINE)
        return re.split("  +", found)

    def opened(self, name="open"):
        """What the printed call gives, which must do without a warning."""
        with warnings.catch_warnings(action="error"):
            return eval(self.line(name), {"loader": loader, "pc": pc})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Further words are passed as they are."""
    monkeypatch.chdir(tmp_path)

    def run(line, *words, status=0):
        with warnings.catch_warnings(action="always"):
            output = Output(main([*shlex.split(line), *words]), *capsys.readouterr())
        assert output.status == status, output.err
        return output

    return run
