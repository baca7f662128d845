"""Reading images at the points of a grid."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Literal, TypeAlias

from opdef import ops
from opdef.core.dims import DimLike, max_dim, product, provably_differ
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand

Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]
_CUBIC_SLOPE = -0.75


def grid_sample(
    x: Operand,
    grid: Operand,
    mode: Mode,
    padding: Padding,
    align_corners: bool,
    rounding: Callable[[Operand], Operand] | None = None,
) -> Operand:
    """Images [N, C, *sizes] at the points [N, *new sizes, dims], which run from -1 to 1 and list the last dim first.

    `rounding` picks the nearest cell. By default a half goes to the even one.
    """
    sizes = x.shape[2:]
    has_rank = bool(sizes) and grid.ndim == x.ndim
    if not has_rank or provably_differ(grid.shape[-1], len(sizes)) or provably_differ(x.shape[0], grid.shape[0]):
        raise InvalidArgumentError(f"the grid {grid.meta} does not hold points in the images {x.meta}")
    cells = ops.reshape(x, (*x.shape[:2], product(sizes)))
    points = ops.reshape(grid, (grid.shape[0], 1, product(grid.shape[1:-1]), len(sizes)))
    per_dim: list[list[tuple[Operand, ...]]] = []
    for axis, size in enumerate(sizes):
        unit = (points[..., -1 - axis] + 1) / 2
        position = unit * (size - 1) if align_corners else unit * size - 0.5
        if mode == "nearest":
            taps = [((rounding or ops.round)(_padded(position, size, padding, align_corners)), ops.ones((), x.dtype))]
        else:
            taps = _taps(position, mode)
        per_dim.append([])
        for cell, weight in taps:
            cell = _padded(cell, size, padding, align_corners)
            inside = (cell >= 0) & (cell <= size - 1)
            offset = ops.where(inside, cell, 0).astype("int64") * product(sizes[axis + 1 :])
            per_dim[-1].append((offset, inside, weight.astype(x.dtype)))
    terms = []
    for corner in itertools.product(*per_dim):
        offsets, insides, weights = zip(*corner, strict=True)
        values = ops.take_along_axis(cells, functools.reduce(operator.add, offsets), 2)
        values = ops.where(functools.reduce(operator.and_, insides), values, 0)
        terms.append(values * functools.reduce(operator.mul, weights))
    return ops.reshape(functools.reduce(operator.add, terms), (*x.shape[:2], *grid.shape[1:-1]))


def _taps(position: Operand, mode: Mode) -> list[tuple[Operand, Operand]]:
    """The cells around a position along one dim, each with its weight."""
    below = ops.floor(ops.stop_gradient(position))
    past = position - below
    if mode == "linear":
        return [(below, 1 - past), (below + 1, past)]

    def near(distance: Operand) -> Operand:
        return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1

    def far(distance: Operand) -> Operand:
        return _CUBIC_SLOPE * (((distance - 5) * distance + 8) * distance - 4)

    return [(below - 1, far(1 + past)), (below, near(past)), (below + 1, near(1 - past)), (below + 2, far(2 - past))]


def _padded(position: Operand, size: DimLike, padding: Padding, align_corners: bool) -> Operand:
    """Where in the image a position outside it is read. The mirror stands on the last center, or else at the edge."""
    if padding == "zeros":
        return position
    if padding == "reflection":
        first, span = (0.0, max_dim(size - 1, 1)) if align_corners else (-0.5, size)
        folded = abs(position - first) % (2 * span)
        position = ops.minimum(folded, 2 * span - folded) + first
    return ops.clip(position, 0, size - 1)
