"""Which eigenvalues only rounding keeps from being zero."""

from opdef import Operand, ops
from opdef.extend import epsilon
from opdef.ops.linalg.spectrum import rounding_level


class RoundedZeros:
    """Each method gives bools of the eigenvalues' shape."""

    def __init__(self, x: Operand, w: Operand, v: Operand) -> None:
        self._is_computed = x.producer is not None
        self._x, self._w, self._v = map(ops.stop_gradient, (x, w, v))

    def of_either_sign(self) -> Operand:
        """Judged by the entries that its vector touches, so the small values of a graded matrix are kept."""
        roots = ops.sqrt(abs(ops.diagonal(self._x, 0, -2, -1).real))
        sizes = ops.sum(ops.sqrt((self._v.conj() * self._v).real) * roots[..., None], -2)
        return abs(self._w) <= rounding_level(sizes, self._w.shape[-1]) * sizes

    def below_zero(self) -> Operand:
        """For a matrix that should be positive semidefinite, and so may be judged by its largest value."""
        # Summed, because the slice of an unknown dim is not known to have length 1.
        lowest, highest = (ops.sum(end, -1, keepdims=True) for end in (self._w[..., :1], self._w[..., -1:]))
        count, norm = self._w.shape[-1], ops.maximum(highest, -lowest)
        # A product of matrices near 1 in size that cancels to nothing, as for orthogonal states, is all rounding.
        is_noise = (norm <= rounding_level(ops.ones((), norm.dtype), count)) & (norm >= epsilon(norm.dtype) ** 2)
        if not self._is_computed:
            is_noise = is_noise & ops.any(self._x != self._x.mH, (-2, -1))[..., None]
        return (self._w < 0) & ((self._w >= -rounding_level(highest, count)) | is_noise)
