import logging
import shlex
import sys
import warnings

import pytest

from wingspan.cli import main


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in a scratch folder; gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("wingspan"), "handlers", [])
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["wingspan", *shlex.split(line)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
