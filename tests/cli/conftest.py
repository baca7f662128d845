import json
import sys
from typing import NamedTuple

import pytest

from opdef.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return Outcome(stop.value.code, *capsys.readouterr())

    yield run
    for name, module in list(sys.modules.items()):
        if module and str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
