"""The gradient of vectors that have a standard phase.

The formula for a decomposition's gradient takes each vector to move at right angles to itself. The vector that is
returned also turns, so that its pivot stays real. That pivot has no imaginary part whatever the matrix is, so any
multiple of that part can be added to the loss, and one of them makes a loss that no turn changes.
"""

import math

from opdef import Operand, ops
from opdef.extend import is_complex
from opdef.ops.linalg.spectrum import pivot_threshold


def pivots(vectors: Operand) -> Operand:
    """Marks the entry of each unit column that `standard_phases` makes real."""
    size = ops.dim_value(vectors.shape[-2], vectors.real.dtype)
    large = abs(vectors) * ops.sqrt(size) > math.sqrt(pivot_threshold(1))
    return large & (ops.cumsum(large.astype("int32"), -2) == 1)


def turning(vectors: Operand, gradient: Operand) -> Operand:
    """A row with the derivative of the loss in the phase of each column."""
    return ops.sum((vectors.conj() * gradient).imag, -2, keepdims=True)


def against_turning(vectors: Operand, is_pivot: Operand, turns: Operand) -> Operand:
    """The imaginary gradient on the pivots that cancels `turns`."""
    return ops.where(is_pivot, -1j * (turns / ops.where(is_pivot, vectors.real, 1)), 0)


def without_turning(vectors: Operand, gradient: Operand, partners: Operand | None = None) -> Operand:
    """An equivalent gradient, in which no column's phase matters. `partners` is the `turning` of what turns along."""
    if not is_complex(vectors.dtype) or (gradient.known_zero and (partners is None or partners.known_zero)):
        return gradient
    is_pivot = pivots(vectors)
    # Replaced rather than corrected, which would leave rounding where nothing else is.
    rest = ops.where(is_pivot, gradient.real, gradient)
    turns = turning(vectors, rest)
    return rest + against_turning(vectors, is_pivot, turns if partners is None else turns + partners)
