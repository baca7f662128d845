"""The exponential of general square matrices."""

import numpy as np

from opdef import (
    INEXACT,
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
from opdef.extend import Array, Gradients, TangentOp
from opdef.ops.linalg.batches import nan_where, without_non_finite
from opdef.ops.linalg.norm import unit_of
from opdef.ops.linalg.scaling import exponent_of, largest, times_power_of_two

PADE = (1, 1 / 2, 3 / 26, 5 / 312, 5 / 3432, 1 / 11440, 1 / 308880, 1 / 17297280)
"""The numerator of the exponential's Padé approximant of degree 7, from the constant term up."""
PADE_REACH = 0.95
"""Up to this 1-norm the approximant is exact in double precision."""
BALANCING_SWEEPS = 64


class Expm(OpMaker, type="expm"):
    """The matrix exponential of each matrix, even one that is not diagonalizable.

    It is computed in double precision, since each squaring doubles the rounding error. NaN or infinity gives NaN, for
    that matrix alone.
    """

    X = Input("... N N", dtypes=INEXACT, arg="A")
    Out = Output("... N N")


@kernel(Expm, backend="any")
def expm(ctx: KernelContext, X: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    matrices, spoiled = without_non_finite(ctx, ctx.in_double(X))
    huge = float(np.finfo(ctx.out.dtype).max) ** (1 / 8)
    if ctx.xp.max(ctx.xp.abs(matrices)) <= huge:
        return nan_where(ctx, spoiled, ctx.astype(_scale_and_square(ctx, matrices), ctx.out.dtype))
    shifts = ctx.xp.where((largest(ctx, matrices) > huge)[..., None, None], _balancing(ctx, matrices), 0.0)
    balanced = _scale_and_square(ctx, times_power_of_two(ctx, matrices, shifts))
    return nan_where(ctx, spoiled, ctx.astype(times_power_of_two(ctx, balanced, -shifts), ctx.out.dtype))


def _balancing(ctx: KernelContext, matrices: Array) -> Array:
    """The exponents `e[j] - e[i]` of a similarity after which each row is about as large as its column.

    Halving a matrix until its huge entries are small could otherwise flush the tiny ones that they multiply.
    """
    xp = ctx.xp
    entries = xp.where(matrices == 0, -xp.inf, exponent_of(ctx, xp.abs(matrices)))
    shifts = xp.zeros_like(entries)
    for _ in range(BALANCING_SWEEPS):
        rows, columns = (xp.maximum(xp.max(entries + shifts, axis=axis), 0.0) for axis in (-1, -2))
        # Half of what would even out one index, as all of them move at once.
        step = xp.trunc((rows - columns) / 4)
        if not xp.any(step != 0):
            break
        shifts = shifts + step[..., None, :] - step[..., :, None]
    return shifts


def _scale_and_square(ctx: KernelContext, matrices: Array) -> Array:
    """Each matrix is halved as often as it needs, and its exponential squared as often.

    After many halvings a diagonal entry is 1 plus something that rounding would drop, though the squarings
    make it large again. So the diagonal is also followed as its distance from 1, which is used while it is small.
    """
    xp, size = ctx.xp, matrices.shape[-1]
    identity, on_diagonal = ctx.asarray(np.eye(size), ctx.dtype_of(matrices)), ctx.asarray(np.eye(size, dtype=bool))
    # The norm is taken of a fraction of the matrix, as it might overflow.
    headroom = size.bit_length() + 1
    fraction = xp.max(xp.sum(xp.abs(matrices * 2.0**-headroom), axis=-2), axis=-1)
    halvings = xp.maximum(exponent_of(ctx, fraction / PADE_REACH) + headroom, 0.0)[..., None, None]
    change = _expm_minus_identity(ctx, times_power_of_two(ctx, matrices, -halvings), identity)
    result, excess = change + identity, xp.linalg.diagonal(change)
    for done in range(int(xp.max(halvings))):
        off_diagonal = xp.where(on_diagonal, 0.0, result)
        excess = excess * (2 + excess) + xp.sum(off_diagonal * off_diagonal.mT, axis=-1)
        near_one = on_diagonal & (xp.abs(excess) < 0.5)[..., None]
        result = xp.where(done < halvings, xp.where(near_one, 1 + excess[..., None], result @ result), result)
    return result


def _expm_minus_identity(ctx: KernelContext, small: Array, identity: Array) -> Array:
    second = small @ small
    fourth = second @ second
    sixth = fourth @ second
    even, odd = (PADE[i] * identity + PADE[i + 2] * second + PADE[i + 4] * fourth + PADE[i + 6] * sixth for i in (0, 1))
    odd = small @ odd
    return ctx.xp.linalg.solve(even - odd, 2 * odd)


class ExpmGradOpMaker(GradOpMaker, op=Expm):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": ExpmDerivative.call(op.X.mH, op.grad("Out"))}

    def jvp(self, op: TangentOp) -> Gradients:
        return {"Out": ExpmDerivative.call(op.X, op.tangent("X"))}


class ExpmDerivative(OpMaker, type="expm_derivative", linear_in=["Direction"], internal=True):
    """The derivative of `expm` at A along E, which is the upper right block of the exponential of [[A, E], [0, A]]."""

    X = Input("... N N", dtypes=INEXACT)
    Direction = Input("... N N", dtypes=INEXACT)
    Out = Output("... N N")


@kernel(ExpmDerivative, backend="any")
def expm_derivative(ctx: KernelContext, X: Array, Direction: Array) -> Array:
    if not ctx.out.size:
        return ctx.zeros(*ctx.out)
    xp, size = ctx.xp, X.shape[-1]
    a, direction = xp.broadcast_arrays(X, Direction)
    exponent = exponent_of(ctx, largest(ctx, direction))[..., None, None]
    exponent = xp.where(xp.isfinite(exponent), exponent, 0.0)
    upper = xp.concat([a, times_power_of_two(ctx, direction, -exponent)], axis=-1)
    blocks = xp.concat([upper, xp.concat([xp.zeros_like(a), a], axis=-1)], axis=-2)
    return times_power_of_two(ctx, expm(ctx, blocks)[..., :size, size:], exponent)


@composite(ExpmDerivative)
def expm_derivative_by_blocks(X: Operand, Direction: Operand) -> Operand:
    a, direction = X, Direction
    if a.shape != direction.shape:
        a, direction = a + ops.zeros_like(direction), direction + ops.zeros_like(a)
    unit, zeros, size = unit_of(direction), ops.zero_gradient(direction.shape, direction.dtype), a.shape[-1]
    blocks = ops.concat([ops.concat([a, direction / unit], -1), ops.concat([zeros, a], -1)], -2)
    return ops.expm(blocks)[..., :size, size:] * unit
