"""A stand-in for CuPy, made of NumPy, for what opdef does when CuPy or CUDA fails. It runs no CUDA code."""

import contextlib
import importlib.machinery
import sys
import types

import numpy as np

state = types.SimpleNamespace(linalg="ignore", has_compiler=True, has_gpu=True)
STUBBORN = 0.8125
"""The solvers do not converge on a matrix whose first entry is this, times a power of two."""


class CUDARuntimeError(RuntimeError):
    pass


class ndarray(np.ndarray):
    def set(self, values):
        self[...] = values


def device_count():
    if not state.has_gpu:
        raise CUDARuntimeError("cudaErrorNoDevice")
    return 1


def ones(*arguments):
    if not state.has_compiler:
        raise RuntimeError("failed to load libnvrtc.so")
    return np.ones(*arguments)


@contextlib.contextmanager
def errstate(*, linalg):
    before, state.linalg = state.linalg, linalg
    try:
        yield
    finally:
        state.linalg = before


def solver(function, checked=slice(None)):
    """As in CuPy, a failure is an error only under `errstate`. Otherwise the results are wrong."""

    def solve(matrices, **options):
        failed = np.frexp(abs(np.asarray(matrices)[..., 0, 0]).ravel())[0] == STUBBORN
        if state.linalg == "raise" and failed[checked].any():
            raise np.linalg.LinAlgError("Error reported in cuSOLVER. devInfo = 1")
        found = function(matrices + failed.any(), **options)
        return tuple(part.view(ndarray) for part in found) if isinstance(found, tuple) else found.view(ndarray)

    return solve


def add_module(name, **contents):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None))
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def public(module):
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def on_device(function):
    return lambda *arguments, **options: np.asarray(function(*arguments, **options)).view(ndarray)


def install():
    solvers = {name: solver(getattr(np.linalg, name)) for name in ("eigh", "svd", "svdvals")}
    solvers["eig"] = solver(np.linalg.eig, checked=slice(-1, None))
    linalg = types.SimpleNamespace(**public(np.linalg) | solvers)
    cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(getDeviceCount=device_count, CUDARuntimeError=CUDARuntimeError),
        get_current_stream=lambda: types.SimpleNamespace(synchronize=lambda: None),
    )
    contents = public(np) | {"linalg": linalg, "cuda": cuda, "ndarray": ndarray, "ones": ones, "asnumpy": np.array}
    contents |= {name: on_device(getattr(np, name)) for name in ("concatenate", "stack", "where", "zeros")}
    add_module("cupy", **contents)
    add_module("cupyx", errstate=errstate)
    add_module("cupyx.cusolver", check_availability=lambda name: True)
    add_module("array_api_compat")
    add_module("array_api_compat.cupy", **contents)
