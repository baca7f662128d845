"""What `import opdef` offers, to a running script and to mypy."""

import subprocess
import sys
from pathlib import Path

import pytest

import opdef

ROOT = Path(__file__).parent.parent
FIXED_NAMES = """
    OpMaker Input Output Attr GradOpMaker kernel composite infer_shape TensorMeta samples invariants upgrade
    ops Program program_guard data constant parameter Variable gradients append_backward optim Executor
    save load validate Tensor to_tensor flags register_device testing DegenerateSpectrumWarning
"""
SCRIPT = """
import numpy as np
import opdef
from opdef import ops

program = opdef.Program()
with opdef.program_guard(program):
    x = opdef.data("x", ["B", "N", "N"], "float64")
    w, v = ops.eigh(x * opdef.parameter("scale", np.ones(1)), UPLO="L")
    loss = ops.sum(w * w)
    (dx,) = opdef.gradients(loss, [x])
    step = opdef.optim.SGD(0.1).minimize(loss)
values = opdef.Executor().run(program, feed={"x": np.eye(2)[None]}, fetch_list=[loss, dx, step])
opdef.save(program, "program.json", fetch_list=[loss])
names = opdef.load("program.json").feed_names
tensor: opdef.Tensor = opdef.to_tensor(np.eye(2), requires_grad=True)
array = ops.eigh(tensor).eigenvalues.numpy()
report = opdef.testing.check_op("eigh")

ops.eigh(x, UPLO="Q")  # arg-type
ops.eigh(x, uplo="L")  # call-arg
ops.eihg(x)  # attr-defined
opdef.lod("program.json")  # attr-defined
opdef.load(3)  # arg-type
opdef.optim.SGD("fast")  # arg-type
"""


def test_every_name_is_there_and_listed():
    assert set(FIXED_NAMES.split()) <= set(opdef.__all__) <= set(dir(opdef))
    assert all(getattr(opdef, name) is not None for name in opdef.__all__)
    with pytest.raises(AttributeError, match="no attribute 'lod'"):
        opdef.lod  # noqa: B018


def test_importing_loads_no_extra_and_no_scipy():
    script = "import sys, opdef; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    heavy = "scipy llvmlite google.protobuf graphviz cupy dask typer rich skimage opdef.testing opdef.cli"
    assert set(heavy.split()) & set(loaded.stdout.split()) == set()


def test_mypy_finds_each_mistake_of_a_script_and_nothing_else(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    # From the root, so that the cache of the project's own mypy run is used.
    found = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True).stdout
    # That cache repeats the errors under the folder of an earlier run.
    errors = [line.partition(f"{script.name}:")[2] for line in found.splitlines() if ": error: " in line]
    assert [(int(line.partition(":")[0]), line.rpartition("[")[2][:-1]) for line in errors] == [
        (number, line.partition("# ")[2]) for number, line in enumerate(SCRIPT.splitlines(), 1) if "# " in line
    ], found
