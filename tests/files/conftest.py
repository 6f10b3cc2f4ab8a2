import csv
import io

import pytest
from click.testing import CliRunner

from tickstats._files import source
from tickstats_cli.main import main


class Outcome:
    def __init__(self, result):
        self.status, self.text, self.errors = result.exit_code, result.stdout, result.stderr

    @property
    def rows(self):
        """The CSV result of a command that succeeded, without its header."""
        assert self.status == 0, self.errors
        return list(csv.reader(io.StringIO(self.text)))[1:]

    @property
    def refusal(self):
        assert self.status == 1, self.text
        return self.errors


@pytest.fixture
def write(tmp_path):
    def write(content, name="ticks.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def run(write, monkeypatch):
    """Runs a command in this process, on a file with the given content."""
    monkeypatch.setattr("tickstats_cli.main.configure_logs", lambda: None)

    def run(command, content, *flags, name="ticks.csv", output="csv"):
        arguments = [command, write(content, name), "--output", output, *flags]
        return Outcome(CliRunner().invoke(main, arguments, catch_exceptions=False))

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a small file cross many block boundaries."""
    monkeypatch.setattr(source, "BLOCK_BYTES", 257)
