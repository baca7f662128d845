"""Turns a workload into a function from NumPy arrays to NumPy arrays, in each framework's fastest usual way.

Each function here imports its framework and returns `prepare(workload, arrays)`, which builds that function.
Whole jobs need loops and transforms, so only those in `WITH_TRANSFORMS` run them.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from whole_jobs import Arrays, Job
from workloads import Workload

WITH_TRANSFORMS = ("opdef", "jax")
Prepare = Callable[[Any, Arrays], Callable[[], Any]]


def _functions(module: Any, linalg: Any, dot: Callable[..., Any]) -> SimpleNamespace:
    return SimpleNamespace(tanh=module.tanh, exp=module.exp, sum=module.sum, eigh=linalg.eigh, eig=linalg.eig, dot=dot)


def _transforms(module: Any, loops: Any, expm: Callable[..., Any]) -> SimpleNamespace:
    derived = {name: getattr(module, name) for name in ("vmap", "hessian", "jacobian", "value_and_grad")}
    return SimpleNamespace(**derived, scan=loops.scan, cond=loops.cond, while_loop=loops.while_loop, expm=expm)


def _results(workload: Workload, m: Any, inputs: list[Any], gradients: Callable[..., Any]) -> list[Any]:
    value = workload.compute(m, *inputs)
    return [value, *gradients(value, [inputs[i] for i in workload.gradients])] if workload.gradients else list(value)


def opdef() -> Prepare:
    import opdef
    from opdef import ops

    def prepare(workload: Workload | Job, arrays: Arrays) -> Callable[[], Any]:
        if isinstance(workload, Job):
            compiled = opdef.function(lambda *xs: workload.compute(np, _transforms(opdef, opdef, ops.expm), *xs))
            return lambda: compiled(*arrays)
        feed, executor = {f"x{index}": array for index, array in enumerate(arrays)}, opdef.Executor()
        with opdef.program_guard(opdef.Program()) as program:
            inputs = [opdef.data(name, array.shape, array.dtype) for name, array in feed.items()]
            fetches = _results(workload, ops, inputs, opdef.gradients)
        return lambda: executor.run(program, feed, fetches)

    return prepare


def numpy() -> Prepare:
    m = _functions(np, np.linalg, np.vecdot)
    return lambda workload, arrays: lambda: workload.compute(m, *arrays)


def torch() -> Prepare:
    import torch

    m = _functions(torch, torch.linalg, lambda x, y: torch.einsum("ij,ij->i", x, y))

    def run(workload: Workload, arrays: Arrays) -> Any:
        inputs = [torch.from_numpy(array).requires_grad_(i in workload.gradients) for i, array in enumerate(arrays)]
        return [result.detach().numpy() for result in _results(workload, m, inputs, torch.autograd.grad)]

    return lambda workload, arrays: lambda: run(workload, arrays)


def jax() -> Prepare:
    import jax
    import jax.numpy as jnp
    import jax.scipy.linalg

    jax.config.update("jax_enable_x64", True)
    m = _functions(jnp, jnp.linalg, jnp.vecdot)

    def prepare(workload: Workload | Job, arrays: Arrays) -> Callable[[], Any]:
        if isinstance(workload, Job):
            compute = functools.partial(workload.compute, jnp, _transforms(jax, jax.lax, jax.scipy.linalg.expm))
        else:
            compute = functools.partial(workload.compute, m)
            compute = jax.value_and_grad(compute, tuple(workload.gradients)) if workload.gradients else compute
        compiled = jax.jit(compute)
        return lambda: [np.asarray(result) for result in jax.tree.leaves(compiled(*arrays))]

    return prepare


def pytensor() -> Prepare:
    import sys

    import pytensor
    import pytensor.tensor as pt

    sys.setrecursionlimit(100_000)
    m = _functions(pt, pt.linalg, pt.vecdot)
    for name, signature in [("eigh", "(n,n)->(n),(n,n)"), ("eig", "(n,n)->(n),(n,n)")]:
        setattr(m, name, pt.vectorize(getattr(m, name), signature))

    def prepare(workload: Workload, arrays: Arrays) -> Callable[[], Any]:
        inputs = [pt.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]
        compiled = pytensor.function(inputs, _results(workload, m, inputs, pytensor.grad), trust_input=True)
        return lambda: compiled(*arrays)

    return prepare


def paddle() -> Prepare:
    import paddle

    paddle.enable_static()
    m = _functions(paddle, paddle.linalg, paddle.dot)

    def prepare(workload: Workload, arrays: Arrays) -> Callable[[], Any]:
        feed, executor = {f"x{index}": array for index, array in enumerate(arrays)}, paddle.static.Executor()
        inputs = [paddle.static.data(name, array.shape, array.dtype.name) for name, array in feed.items()]
        for index in workload.gradients:
            inputs[index].stop_gradient = False
        fetches = _results(workload, m, inputs, paddle.static.gradients)
        return lambda: executor.run(feed=feed, fetch_list=fetches)

    return prepare


FRAMEWORKS = {framework.__name__: framework for framework in (opdef, numpy, torch, jax, pytensor, paddle)}
