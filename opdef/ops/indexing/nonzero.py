"""The positions of the elements that are not zero."""

import numpy as np

from opdef import (
    Draw,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    samples,
)
from opdef.extend import Array, Samples


class Nonzero(OpMaker, type="nonzero", differentiable=False):
    """For each dim, the positions along it of the elements that are not zero, in row-major order."""

    X = Input(arg="a")
    Out = Output(variadic=True, from_values="K", doc="An int64 vector for each dim of `a`.")


@infer_shape(Nonzero)
def infer_nonzero(X: TensorMeta) -> list[TensorMeta]:
    if not X.ndim:
        raise InvalidArgumentError("X must have at least one dim")
    return [TensorMeta(("K",), np.dtype("int64"))] * X.ndim


@kernel(Nonzero, backend="any")
def nonzero(ctx: KernelContext, X: Array) -> list[Array]:
    return [ctx.astype(positions, "int64") for positions in ctx.xp.nonzero(X)]


@samples(Nonzero)
def nonzero_samples(draw: Draw) -> Samples:
    yield {"X": np.array([[0, 2, 1], [1, 0, 0]]).astype(draw.dtype)}
    yield {"X": np.zeros(3, draw.dtype)}
