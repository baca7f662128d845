"""The gradient of vectors that have a standard phase.

The formula for a decomposition's gradient takes each vector to move at right angles to itself. The vector that is
returned also turns, so that its pivot stays real. That pivot has no imaginary part whatever the matrix is, so any
multiple of that part can be added to the loss, and one of them makes a loss that no turn changes.
"""

from opdef import Operand, ops
from opdef.extend import is_complex
from opdef.ops.linalg.spectrum import pivot_threshold
from opdef.ops.math.magnitude import over_length


def pivots(vectors: Operand) -> Operand:
    """Marks the entry of each column that `standard_phases` makes real."""
    size = ops.dim_value(vectors.shape[-2], vectors.real.dtype)
    squares = (vectors.conj() * vectors).real
    large = squares * size > pivot_threshold(1) * ops.sum(squares, -2, keepdims=True)
    return large & (ops.cumsum(large.astype("int32"), -2) == 1)


def turning(vectors: Operand, gradient: Operand) -> Operand:
    """A row with the derivative of the loss in the phase of each column."""
    return ops.sum((vectors.conj() * gradient).imag, -2, keepdims=True)


def against_turning(vectors: Operand, turns: Operand) -> Operand:
    """The gradient on the pivots that cancels `turns`."""
    pivot = vectors * pivots(vectors)
    return pivot * (turns / ops.sum((pivot.conj() * pivot).real, -2, keepdims=True)) * -1j


def without_turning(vectors: Operand, gradient: Operand, partners: Operand | None = None) -> Operand:
    """An equivalent gradient, in which no column's phase matters. `partners` is the `turning` of what turns along."""
    if not is_complex(vectors.dtype) or (gradient.known_zero and (partners is None or partners.known_zero)):
        return gradient
    # What the pivots have is taken out first. Cancelling it would leave rounding where nothing else is.
    pivot = vectors * pivots(vectors)
    unit = over_length(pivot, abs(ops.sum(pivot, -2, keepdims=True)))
    rest = gradient - 1j * unit * (unit.conj() * gradient).imag
    turns = turning(vectors, rest)
    return rest + against_turning(vectors, turns if partners is None else turns + partners)
