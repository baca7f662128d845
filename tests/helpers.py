"""Short ways to build and run a small program."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import opdef


def build(function, *arrays, symbolic=False):
    """A program that applies `function` to one data variable per array, its feed, and its outputs.

    With `symbolic`, every dim is declared unknown.
    """
    arrays = [np.asarray(array) for array in arrays]
    program = opdef.Program()
    with opdef.program_guard(program):
        inputs = [
            opdef.data(f"x{index}", [None] * array.ndim if symbolic else array.shape, array.dtype)
            for index, array in enumerate(arrays)
        ]
        outputs = function(*inputs)
    return program, {variable.name: array for variable, array in zip(inputs, arrays, strict=True)}, outputs


def run(function, *arrays, symbolic=False, **executor_options):
    """`function(*arrays)` through a program: one array, or a list of them for several outputs."""
    program, feed, outputs = build(function, *arrays, symbolic=symbolic)
    results = opdef.Executor(**executor_options).run(program, feed, outputs)
    return results[0] if isinstance(outputs, opdef.Operand) else results


def gradient(function, *arrays, **options):
    """The gradient of the sum of `function(*arrays)`: one array, or a list of them for several inputs."""
    results = run(lambda *inputs: opdef.gradients(function(*inputs), inputs), *arrays, **options)
    return results[0] if len(arrays) == 1 else results


def script(source, tmp_path):
    """The words that a fresh process prints."""
    (tmp_path / "script.py").write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(Path(opdef.__file__).parent.parent)}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def random(rng, shape, dtype="float64"):
    """Standard normal values, with an imaginary part for a complex dtype."""
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def hermitian(rng, shape, dtype="float64"):
    values = random(rng, shape, dtype)
    return (values + values.mT.conj()) / 2


def with_spectrum(rng, eigenvalues, dtype="float64"):
    """Hermitian matrices with these eigenvalues, in random bases."""
    eigenvalues = np.asarray(eigenvalues, float)
    basis = np.linalg.qr(random(rng, (*eigenvalues.shape, eigenvalues.shape[-1]), np.result_type(dtype, float))).Q
    return ((basis * eigenvalues[..., None, :]) @ basis.mT.conj()).astype(dtype)


def finite_difference(function, array, step=1e-6):
    """dL/dRe + i dL/dIm of a real NumPy function, entry by entry."""
    result = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        for unit in (1, 1j) if array.dtype.kind == "c" else (1,):
            change = np.zeros_like(array)
            change[index] = unit * step
            result[index] += unit * (function(array + change) - function(array - change)) / (2 * step)
    return result


def op_types(function, *arrays):
    return [op.type for op in build(function, *arrays)[0].ops]


def differences(f, order=1, step=3e-3):
    """A function that gives a derivative of `f` in a vector by five-point differences, laid out as a Jacobian."""

    def derivative(x):
        columns = [8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h) for h in step * np.eye(len(x))]
        return np.stack(columns, -1) / (12 * step)

    return derivative if order == 1 else differences(derivative, order - 1, step)
