import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from opdef.cli import main

OPS = """
import opdef

class Sound(opdef.OpMaker, type="sound"):
    X = opdef.Input("N", dtypes=["float64"])
    Out = opdef.Output("N")

opdef.composite(Sound)(lambda X: X * X)

class Faulty(opdef.OpMaker, type="faulty", differentiable=False):
    X = opdef.Input("N", dtypes=["float32"])
    Out = opdef.Output("N")

opdef.kernel(Faulty)(lambda ctx, X: X.astype("float64"))
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my ops.py").write_text(OPS)
    Path("no_ops.py").write_text("import opdef")

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["check", *arguments])
        return stopped.value.code, "".join(capsys.readouterr())

    yield run
    for name in ("my ops", "no_ops"):
        sys.modules.pop(name, None)


def test_it_checks_each_op_of_a_file_and_its_last_line_reproduces_the_failure(check):
    code, printed = check("my ops.py", "--seed", "4")
    assert code == 1
    failed, passed = printed.rstrip().rsplit("\n", 1)
    assert failed.startswith("faulty failed: dtype")
    assert passed.startswith("sound passed on ")
    command = shlex.split(failed.rpartition("reproduce: ")[2])
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    again = subprocess.run([sys.executable, "-m", *command], env=environment, capture_output=True, text=True)
    assert (again.returncode, again.stdout.rstrip()) == (1, failed)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["my ops.py", "sound"], 0, "sound passed"),
        (["opdef.ops.shape.identity", "--order", "0"], 0, "stop_gradient passed"),
        (["my ops.py", "Sound"], 1, "did you mean 'sound'"),
        (["no_ops"], 1, "declares no op"),
        (["missing.py"], 1, "no such file"),
        (["my ops.py", "--place", "nowhere"], 1, "no device 'nowhere'"),
    ],
)
def test_arguments(check, arguments, code, words):
    found, printed = check(*arguments)
    assert found == code
    assert words in printed
    assert "faulty failed" not in printed
