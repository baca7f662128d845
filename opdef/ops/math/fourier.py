"""The discrete Fourier transform along one dim. The functions of `fft.py` are all built from it."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from opdef import (
    INEXACT,
    Attr,
    Axis,
    DimAttr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
    max_dim,
    ops,
    samples,
)
from opdef.extend import (
    Array,
    DimLike,
    Gradients,
    Samples,
    bounds,
    common_dtype,
    imported,
    is_complex,
    normalize_axis,
    real_dtype,
)
from opdef.ops.shape.along import on_axis

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]
Scaling: TypeAlias = Literal["backward", "ortho", "forward"]
OPPOSITE: dict[Scaling, Scaling] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The `norm` that gives the transform in the other direction the same factor."""


class Fourier(OpMaker, type="fourier", linear_in=["X"]):
    """A discrete Fourier transform along one dim. Call `ops.fft`, its relatives or `numpy.fft`, which build this op."""

    X = Input(dtypes=INEXACT, arg="a")
    Out = Output()
    kind: Kind = Attr("fft", doc="The function of `numpy.fft`.")
    n: DimAttr | None = Attr(None, doc="The length of the signal. The input is cut, or padded with zeros, to fit.")
    axis: Axis = Attr(-1)
    norm: Scaling = Attr("backward", doc="The direction that divides by `n`; with 'ortho', each divides by its root.")


def _signal_length(size: DimLike, kind: Kind, n: DimLike | None) -> DimLike:
    return n if n is not None else 2 * (size - 1) if kind == "irfft" else size


@infer_shape(Fourier)
def infer_fourier(X: TensorMeta, *, kind: Kind, n: DimLike | None, axis: int, norm: Scaling) -> TensorMeta:
    axis = normalize_axis(axis, X.ndim)
    n = _signal_length(X.shape[axis], kind, n)
    if bounds(n)[1] < 1:
        raise InvalidArgumentError(f"{kind} needs a signal of at least one point, but its length would be {n}")
    if kind == "rfft" and is_complex(X.dtype):
        raise InvalidArgumentError(f"rfft takes a real input, not {X.dtype}; use fft")
    dtype = real_dtype(X.dtype) if kind == "irfft" else common_dtype(X.dtype, np.dtype("complex64"))
    return TensorMeta((*X.shape[:axis], n // 2 + 1 if kind == "rfft" else n, *X.shape[axis + 1 :]), dtype)


@kernel(Fourier)
def fourier_by_scipy(ctx: KernelContext, X: Array, *, kind: Kind, **attrs: Any) -> Array:
    return getattr(imported("scipy.fft"), kind)(X, **attrs) if X.size else ctx.zeros(*ctx.out)


@kernel(Fourier, backend="any")
def fourier(ctx: KernelContext, X: Array, *, kind: Kind, n: int | None, axis: int, norm: Scaling) -> Array:
    if 0 in X.shape:
        return ctx.zeros(*ctx.out)
    xp, axis = ctx.xp, normalize_axis(axis, X.ndim)
    x = X if kind == "rfft" else ctx.astype(X, common_dtype(ctx.out.dtype, np.dtype("complex64")))
    if kind == "irfft":
        # A real signal has no imaginary part at these frequencies, and not every library ignores one.
        unpaired = _is_unpaired(xp.arange(X.shape[axis], device=ctx.device), ctx.out.shape[axis], X.ndim - 1 - axis)
        x = xp.where(unpaired, xp.astype(xp.real(x), x.dtype), x)
    return ctx.astype(getattr(xp.fft, kind)(x, n=n, axis=axis, norm=norm), ctx.out.dtype)


def _is_unpaired(frequencies: Any, n: DimLike, later_dims: int) -> Any:
    """Which frequencies of a real signal's half spectrum are their own negatives."""
    return ((frequencies == 0) | (2 * frequencies == n))[(..., *[None] * later_dims)]


class FourierGradOpMaker(GradOpMaker, op=Fourier):
    def apply(self, op: ForwardOp) -> Gradients:
        axis = normalize_axis(op.axis, op.X.ndim)
        n = _signal_length(op.X.shape[axis], op.kind, op.n)
        adjoint = {"fft": "ifft", "ifft": "fft", "rfft": "ifft", "irfft": "rfft"}[op.kind]
        grad: Operand = Fourier.call(op.grad("Out"), adjoint, n, axis, OPPOSITE[op.norm])
        if op.kind == "irfft":
            grad = ops.where(_is_unpaired(ops.arange(grad.shape[axis]), n, grad.ndim - 1 - axis), grad, 2 * grad)
        if grad.shape != op.X.shape:
            size = op.X.shape[axis]
            widths = [(0, max_dim(size - grad.shape[axis], 0) if dim == axis else 0) for dim in range(grad.ndim)]
            grad = ops.reshape(ops.pad(grad, widths)[on_axis(axis, slice(size))], op.X.shape)
        return {"X": grad}


@samples(Fourier)
def fourier_samples(draw: Draw) -> Samples:
    for kind in ("ifft", "irfft") if is_complex(draw.dtype) else ("rfft",):
        yield {"X": draw(2, 4), "kind": kind, "n": 3, "norm": "ortho"}
        yield {"X": draw(3, 2), "kind": kind, "n": 8, "axis": 0}
