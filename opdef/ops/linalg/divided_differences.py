"""Divided differences of an elementwise function, accurate at every gap between the points.

The quotient (f(b) - f(a)) / (b - a) cancels when the points are close. It is also the mean of f' between them, which
quadrature gives to full precision just then. No threshold on the gap can choose between the two, since what is close
depends on f. So quadrature is used where it agrees with the quotient to within the rounding error of f's values,
and the quotient everywhere else.
"""

import math

import numpy as np

from opdef import (
    FLOATING,
    POSITIVE,
    DegenerateSpectrumWarning,
    ForwardOp,
    GradOpMaker,
    Input,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    kernel,
    ops,
)
from opdef.extend import Array, Gradients, epsilon
from opdef.ops.linalg.batches import first_marked
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.scalar_function import ScalarFunction

LOBATTO_NODE = (1 - 1 / math.sqrt(5)) / 2
"""Four-point Lobatto quadrature reads both ends of an interval, and the point this far in from each."""
VALUE_MARGIN = 1024
SLOPE_MARGIN = 64
"""How many times its estimate the rounding error in f, and in f', may be: not every op is accurate to the last bit."""


def first_differences(f: ScalarFunction) -> Operand:
    """f[w_i, w_j] at (i, j), where w is the argument of `f`."""
    w = _spread_argument(f)
    points = _inner_points(w)
    slopes = _as_matrices(f.derivative(points).slope)
    differences: Operand = DividedDifferences.call(w, f.result, f.derivative(w).noise, slopes)
    return differences


def curvature_unit(w: Operand) -> Operand:
    """A size of each spectrum, with dims [..., 1, 1]. For a power or a logarithm, f'' times it is as large as f'."""
    limit = float(np.finfo(w.dtype).max) ** 0.75
    return ops.clip(unit_of(w[..., None]), 1 / limit, limit)


def second_differences(f: ScalarFunction, first: Operand, unit: Operand) -> Operand:
    """`unit` times f[w_i, w_j, w_k] at (i, j, k), from the `first` differences or the mean of f'' / 2."""
    w = _spread_argument(f)
    points = _inner_points(w)
    curvatures, noise = f.derivative(points, 2, unit[..., 0])
    # The points were rounded too, by a known amount that needs no margin.
    noise = noise + abs(curvatures * points) * (epsilon(w.dtype) / SLOPE_MARGIN)
    curvatures, noise = _as_matrices(curvatures), _as_matrices(noise)

    # Each pair of the three points gives the same quotient. Adding up rises and runs favours the widest.
    gaps = w[..., None] - w[..., None, :]
    rises = ops.sign(gaps)[..., None] * (first[..., None, :] - first[..., None, :, :])
    rise, run = _over_rotations(rises) * unit[..., None], _over_pairs(abs(gaps))
    # A rule for the triangle, from the nodes on its edges, that is exact when f'' is quadratic.
    ends = ops.diagonal(curvatures, 0, -2, -1)
    shares = (5 * (curvatures + curvatures.mT) - ends[..., None] - ends[..., None, :]) / 48
    mean, noise = _over_pairs(shares), _over_pairs(noise + noise.mT)
    cancels = noise > SLOPE_MARGIN * epsilon(w.dtype) * run * _over_pairs(abs(shares))
    use_mean = cancels & (abs(rise - mean * run) <= SLOPE_MARGIN * noise)
    second = ops.where(use_mean, mean, rise / ops.where(use_mean, 1, run))
    size = w.shape[-1]
    return ops.reshape(FiniteSlopes.call(ops.reshape(second, (*w.shape[:-1], size * size, size)), w), second.shape)


def _spread_argument(f: ScalarFunction) -> Operand:
    """The argument, repeated along any batch dims that only the captured values have."""
    return f.argument if f.argument.shape == f.result.shape else ops.broadcast_to(f.argument, f.result.shape)


def _inner_points(w: Operand) -> Operand:
    """The node near w_j on the way to w_i, at [i, ..., j]. With i in front, captured values broadcast as before."""
    return w + LOBATTO_NODE * (ops.transpose(w, (w.ndim - 1, *range(w.ndim - 1)))[..., None] - w)


def _as_matrices(at_points: Operand) -> Operand:
    last = at_points.ndim - 1
    return ops.transpose(at_points, (*range(1, last), 0, last))


def _over_pairs(x: Operand) -> Operand:
    """x[i, j] + x[j, k] + x[i, k] at (i, j, k)."""
    return x[..., None] + x[..., None, :, :] + x[..., None, :]


def _over_rotations(x: Operand) -> Operand:
    *batch, i, j, k = range(x.ndim)
    return x + ops.transpose(x, (*batch, j, k, i)) + ops.transpose(x, (*batch, k, i, j))


class DividedDifferences(OpMaker, type="divided_differences", internal=True):
    """(f(w[j]) - f(w[i])) / (w[j] - w[i]) at (i, j), or the mean of f' between the two where that is more accurate."""

    Points = Input("... N", dtypes=FLOATING, doc="w.")
    Values = Input("... N", dtypes=FLOATING, doc="f(w).")
    Noise = Input("... N", dtypes=FLOATING, domain=POSITIVE, doc="A bound on the rounding error in f(w).")
    Slopes = Input("... N N", dtypes=FLOATING, doc="f' at w[j] + t (w[i] - w[j]), with t = (1 - 1/√5) / 2.")
    Out = Output("... N N")


@composite(DividedDifferences)
def divided_differences(Points: Operand, Values: Operand, Noise: Operand, Slopes: Operand) -> Operand:
    run, rise = (x[..., None, :] - x[..., None] for x in (Points, Values))
    noise = Noise[..., None, :] + Noise[..., None]
    ends = ops.diagonal(Slopes, 0, -2, -1)
    a, b, c, d = ends[..., None, :], Slopes, Slopes.mT, ends[..., None]
    outer, inner = a + d, b + c
    mean = (outer + 5 * inner) / 12
    # How far the four slopes are from a line gives the size of the quadrature's own error, which a kink makes large.
    bend = abs(outer - inner) + abs(d - a - math.sqrt(5) * (c - b))
    ratio = bend / (abs(outer) + abs(inner))
    use_mean = (abs(rise - mean * run) <= VALUE_MARGIN * noise) & ~(bend * ratio * ratio * abs(run) > noise)
    differences: Operand = FiniteSlopes.call(ops.where(use_mean, mean, rise / ops.where(use_mean, 1, run)), Points)
    return differences


class FiniteSlopes(OpMaker, type="finite_slopes", linear_in=["X"], internal=True):
    """Divided differences with zero, and a warning, for each that is not finite although its points are."""

    X = Input("... M N", dtypes=FLOATING)
    Points = Input("... N", dtypes=FLOATING)
    Out = Output("... M N")


@kernel(FiniteSlopes, backend="any")
def finite_slopes(ctx: KernelContext, X: Array, Points: Array) -> Array:
    xp = ctx.xp
    missing = ~xp.isfinite(X) & xp.isfinite(Points)[..., None, :]
    if matrix := first_marked(ctx, missing, core_dims=2):
        ctx.warn(
            f"the function has no finite derivative at an eigenvalue of {matrix}, as the square root has none at 0. "
            "The result leaves that term out, so it is exact only for changes that keep the eigenvalue where it is, "
            "such as those that keep the rank",
            DegenerateSpectrumWarning,
        )
    return xp.where(missing, ctx.asarray(0, ctx.out.dtype), X)


class FiniteSlopesGradOpMaker(GradOpMaker, op=FiniteSlopes):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ops.where(abs(op.X) < np.inf, op.grad("Out"), 0), "Points": None}
