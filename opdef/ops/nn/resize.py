"""Resizing images. Each result cell is a weighted sum of a few cells, first down and then across."""

import functools
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdef import (
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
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
from opdef.extend import (
    Array,
    Deferred,
    DimLike,
    Gradients,
    Labels,
    Samples,
    Shape,
    axis_rule,
    bounds,
    format_shape,
    unify_shapes,
)
from opdef.ops.math.accumulation import accumulable
from opdef.ops.nn.windows import NN_DTYPES, ImageSize, image_by_image, pair

Factor: TypeAlias = Annotated[float, Deferred("Field", gt=0, allow_inf_nan=False)]
Scale: TypeAlias = Factor | tuple[Factor, Factor] | None
Mode: TypeAlias = Literal["nearest", "bilinear", "area"]
Alignment: TypeAlias = Literal["centers", "corners", "origins"]


class Resizing(OpMaker):
    size: ImageSize | None = Attr(None, doc="The result's height and width.")
    scale: Scale = Attr(None, doc="In place of `size`, a factor; the size is rounded down.")
    mode: Mode = Attr("bilinear", doc='"area" averages every cell that a result cell overlaps: adaptive pooling.')
    align: Alignment = Attr(
        "centers",
        doc='With r the ratio of the sizes, result cell d reads position r(d + 0.5) - 0.5 for "centers" and rd for '
        '"origins". "corners" lines up the first and the last cells. "area" does not use it.',
    )


class Resize2d(Resizing, type="resize2d", linear_in=["X"]):
    """Resizes images to another height and width."""

    X = Input("*S H W", dtypes=NN_DTYPES)
    Out = Output()


def scaled(dim: DimLike, factor: float) -> DimLike:
    # By the number that was meant: 10 cells times 0.7 are 7, and 6 times 1/3 are 2.
    simplest = Fraction(factor).limit_denominator(10**6)
    ratio = simplest if float(simplest) == factor else Fraction(str(factor))
    return dim * ratio.numerator // ratio.denominator


@infer_shape(Resize2d)
def infer_resize2d(X: TensorMeta, *, size: Shape | None, scale: Scale, mode: Mode, align: Alignment) -> TensorMeta:
    if (size is None) == (scale is None):
        raise InvalidArgumentError("give either size or scale")
    size = size or tuple(map(scaled, X.shape[-2:], pair(scale)))
    if any(bounds(dim)[1] < 1 for dim in X.shape[-2:] + size):
        raise InvalidArgumentError(f"images of {format_shape(X.shape[-2:])} cannot become {format_shape(size)}")
    return TensorMeta((*X.shape[:-2], *size), X.dtype)


axis_rule(Resize2d)(image_by_image)


class Taps(NamedTuple):
    """A sparse matrix: `result[d]` is the sum over t of `weights[t, d] * cells[indices[t, d]]`."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64]

    def transposed(self, count: int) -> "Taps":
        tap, result = np.nonzero(self.weights)
        order = np.argsort(self.indices[tap, result], kind="stable")
        tap, result = tap[order], result[order]
        cell = self.indices[tap, result]
        rank = np.arange(len(cell)) - np.searchsorted(cell, cell)
        flipped = Taps(np.zeros((rank.max() + 1, count), np.int64), np.zeros((rank.max() + 1, count)))
        flipped.indices[rank, cell], flipped.weights[rank, cell] = result, self.weights[tap, result]
        return flipped


@functools.lru_cache(maxsize=256)
def _taps(old: int, new: int, scale: float | None, mode: Mode, align: Alignment) -> Taps:
    cells = np.arange(new)
    if mode == "area":
        first, end = cells * old // new, -(-(cells + 1) * old // new)
        indices = first + np.arange((end - first).max())[:, None]
        return Taps(np.minimum(indices, old - 1), (indices < end) / (end - first))
    ratio = (old - 1) / max(new - 1, 1) * (new > 1) if align == "corners" else 1 / scale if scale else old / new
    if mode == "nearest":
        # Single precision decides the cells that fall on a border as it does in the frameworks that train models.
        position = np.float32(ratio) * (cells + 0.5 * (align == "centers")).astype(np.float32)
        nearest = (position.astype(float) + 0.5 * (align == "corners")).astype(np.int64)
        return Taps(np.minimum(nearest, old - 1)[None], np.ones((1, new)))
    exact = np.clip(ratio * (cells + 0.5) - 0.5 if align == "centers" else ratio * cells, 0, old - 1)
    below = exact.astype(np.int64)
    return Taps(np.stack([below, np.minimum(below + 1, old - 1)]), np.stack([1 - (exact - below), exact - below]))


def both_taps(old: Shape, new: Shape, scale: Scale, mode: Mode, align: Alignment) -> list[Taps]:
    return [_taps(*sizes, mode, align) for sizes in zip(old[-2:], new[-2:], pair(scale), strict=True)]


def _resample(ctx: KernelContext, images: Array, rows: Taps, columns: Taps) -> Array:
    xp, out = ctx.xp, accumulable(ctx, images, max(len(rows.indices), len(columns.indices)))
    for axis, taps, shape in ((out.ndim - 1, columns, (-1,)), (out.ndim - 2, rows, (-1, 1))):
        total = None
        for indices, weights in zip(*taps, strict=True):
            term = xp.take(out, ctx.asarray(indices), axis=axis)
            if (weights != 1).any():
                term = term * ctx.asarray(weights.reshape(shape), ctx.dtype_of(out))
            if not weights.all():
                # A cell with no weight must not bring its NaN or infinity.
                term = xp.where(ctx.asarray(weights.reshape(shape) != 0), term, xp.zeros_like(term))
            total = term if total is None else total + term
        out = total
    return ctx.astype(out, ctx.out.dtype)


@kernel(Resize2d, backend="any")
def resize2d(ctx: KernelContext, X: Array, *, size: Shape | None, **how: Any) -> Array:
    return _resample(ctx, X, *both_taps(X.shape, ctx.out.shape, **how))


class Resize2dGradOpMaker(GradOpMaker, op=Resize2d):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Resize2dGrad.call(op.X, op.grad("Out"), **op.attrs)}


_SAMPLES: list[tuple[tuple[int, int], dict[str, Any]]] = [
    ((6, 8), {"scale": 2.0, "mode": "nearest", "align": "origins"}),
    ((4, 3), {"scale": (1.5, 0.8)}),
    ((5, 1), {"size": (5, 1), "align": "corners"}),
    ((2, 7), {"size": (2, 7), "mode": "area"}),
]


@samples(Resize2d)
def resize2d_samples(draw: Draw) -> Samples:
    for batch, (_, attrs) in zip([(), (2,), (0,), (1, 2)], _SAMPLES, strict=True):
        yield {"X": draw(*batch, 3, 4), **attrs}


class Resize2dGrad(Resizing, type="resize2d_grad", linear_in=["Out_GRAD"], internal=True):
    """The adjoint of `resize2d`."""

    X = Input("*S H W", shape_only=True)
    Out_GRAD = Input("*S OH OW", dtypes=NN_DTYPES)
    X_GRAD = Output()


@infer_shape(Resize2dGrad)
def infer_resize2d_grad(X: TensorMeta, Out_GRAD: TensorMeta, **attrs: Any) -> TensorMeta:
    expected = infer_resize2d(X, **attrs).shape
    if unify_shapes(expected, Out_GRAD.shape) is None:
        raise InvalidArgumentError(
            f"Out@GRAD must have shape {format_shape(expected)}, not {format_shape(Out_GRAD.shape)}"
        )
    return TensorMeta(X.shape, Out_GRAD.dtype)


@axis_rule(Resize2dGrad)
def resize2d_grad_labels(X: TensorMeta, Out_GRAD: TensorMeta, **_: Any) -> Labels:
    return Labels(X="... _ _", Out_GRAD="... _ _", X_GRAD="... _ _")


@kernel(Resize2dGrad, backend="any")
def resize2d_grad(ctx: KernelContext, X: TensorMeta, Out_GRAD: Array, *, size: Shape | None, **how: Any) -> Array:
    rows, columns = both_taps(X.shape, Out_GRAD.shape, **how)
    return _resample(ctx, Out_GRAD, rows.transposed(X.shape[-2]), columns.transposed(X.shape[-1]))


class Resize2dGradGradOpMaker(GradOpMaker, op=Resize2dGrad):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"Out_GRAD": Resize2d.call(op.grad("X_GRAD"), **op.attrs)}


@samples(Resize2dGrad)
def resize2d_grad_samples(draw: Draw) -> Samples:
    for size, attrs in _SAMPLES:
        yield {"X": draw(2, 3, 4), "Out_GRAD": draw(2, *size), **attrs}
