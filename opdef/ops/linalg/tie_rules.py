"""The rules by which a search for a gradient's limit at a tie judges what it finds.

They serve arrays and operands alike. `tie_search.py` follows them on the host, and the CPU backend in a graph.
"""

import abc
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdef.extend import DType, epsilon, real_dtype
from opdef.ops.linalg.spectrum import tie_tolerance

Values: TypeAlias = Any
"""An array or an operand, with the batch in front."""

NODES = 7
RATIOS = 1.6 ** -np.arange(NODES)
WEIGHTS = np.array([np.prod([other / (other - one) for other in RATIOS if other != one]) for one in RATIOS])
"""Lagrange's, for the value at zero."""
MOST_STEPS = 72
# It is no simple fraction, so that a value which is moved does not land on another.
FIRST_STEP = 0.1931


class Accuracy(NamedTuple):
    """All are relative."""

    narrow: float
    """Below this gap the rule itself has lost too many digits."""
    aim: float
    least: float


def accuracy_of(dtype: DType, nested: bool) -> Accuracy:
    """A `nested` gradient is a second derivative, which divides by a gap twice."""
    if real_dtype(dtype).itemsize == 8:
        return Accuracy(1e-3 if nested else 1e-5, 3e-10, 1e-8)
    return Accuracy(3e-3 if nested else 5e-5, 3e-5, 1e-2)


class TieRules(abc.ABC):
    """Vectors and their gradients are columns. `gradients` are what the decomposition's rule gave."""

    _spread: Values
    """How many steps each value moves."""

    def __init__(
        self,
        values: Values,
        vectors: Sequence[Values],
        gradients: Sequence[Values],
        vector_grads: Sequence[Values],
        singular: bool,
        nested: bool,
    ) -> None:
        self._values, self._vectors, self._gradients, self._vector_grads = values, vectors, gradients, vector_grads
        self._singular, self._nested, self._accuracy = singular, nested, accuracy_of(values.dtype, nested)
        self._count, self._rounding = values.shape[-1], epsilon(values.dtype)
        self._is_diagonal, self._norm = np.eye(self._count, dtype=bool), abs(values).max(-1)
        # On the diagonal, a singular value has its distance from zero.
        own = abs(values)[..., None, :] if singular else np.inf
        self._gaps = np.where(self._is_diagonal, own, abs(values[..., None, :] - values[..., None]))
        self._level = tie_tolerance(self._count, values.dtype) * self._norm
        self._tied = self._gaps <= self._level[..., None, None]
        self._reach = self._reach_of(vector_grads)
        self._close = self._close_pairs()
        self._least_gap = np.where(self._close, self._gaps, np.inf).min((-2, -1))

    @abc.abstractmethod
    def _largest(self, x: Values) -> Values:
        """For each matrix, the greatest magnitude."""

    @abc.abstractmethod
    def _lengths(self, columns: Values) -> Values: ...

    @abc.abstractmethod
    def _clusters(self, pairs: Values) -> Values:
        """Whether a chain of `pairs` links two values. Each is linked to itself."""

    def _reach_of(self, vector_grads: Sequence[Values]) -> Values:
        """For each value, the size of the terms that are divided by its gaps."""
        count, pairs = self._count, zip(vector_grads, self._vectors, strict=True)
        return _greatest(self._lengths(grad[..., :count]) * self._lengths(v[..., :count]) ** 3 for grad, v in pairs)

    def _close_pairs(self) -> Values:
        """The ties, and the gaps over which the rule is inaccurate."""
        narrow, gaps = self._accuracy.narrow, self._gaps
        cancels = gaps * self._largest(self._gradients[0])[..., None, None] < narrow * _of_pairs(self._reach)
        close = (gaps < narrow * _of_pairs(abs(self._values))) | cancels
        return self._tied | (close & (gaps < narrow * np.maximum(self._norm, 1)[..., None, None]))

    def _places(self, dtype: DType) -> Values:
        """The `_spread`. It is upwards, where roots and logarithms are defined, and keeps the order."""
        together, below = self._clusters(self._close), np.tri(self._count, k=-1, dtype=bool)
        passed = (together & (below.T if self._singular else below)).astype(dtype).sum(-1)
        return passed + at_zero(self._close, together).astype(dtype)

    def _longest_step(self, start: Values) -> Values:
        return FIRST_STEP * start / np.maximum(self._spread.max(-1), 1)

    def _turning(self, vector_grads: Sequence[Values]) -> Values:
        """How much the loss changes, to first order, as tied vectors turn into each other."""
        count, pairs = self._count, zip(self._vectors, vector_grads, strict=True)
        first, *rest = (v[..., :count].conj().mT @ grad[..., :count] for v, grad in pairs)
        total = sum(rest, first)
        return self._largest((total - total.conj().mT) * (self._tied & ~self._is_diagonal))

    def _relative(self, found: Sequence[Values], before: Sequence[Values], scales: Sequence[Values]) -> Values:
        changes = (self._largest(a - b) for a, b in zip(found, before, strict=True))
        return _greatest(np.where(x == 0, 0, x / scale) for x, scale in zip(changes, scales, strict=True))

    def _scales_of(self, limits: Sequence[Values], gradients: Sequence[Values], floor: Values) -> list[Values]:
        """A limit of zero is judged by `floor`, the size of what cancels in it."""
        return [_greatest([self._largest(a), self._largest(b), floor]) for a, b in zip(limits, gradients, strict=True)]

    def _is_done(self, errors: Values, rises: Values, step: Values) -> Values:
        is_too_short = ~(step > np.maximum(self._least_gap, 8 * self._level))
        return (errors <= self._accuracy.aim) | (rises >= 3) | is_too_short

    def _is_settled(self, limit: Values, errors: Values, scales: Values, shift: Values) -> Values:
        """Away from a tie the limit must also agree with the rule's own result, within the rounding of that."""
        least, gap = self._accuracy.least, self._least_gap
        reach = np.maximum(self._reach.max(-1), np.maximum(self._norm, shift) * scales)
        doubt = self._rounding * reach / gap * (self._norm / gap if self._nested else 1)
        agrees = self._largest(limit - self._gradients[0]) <= 1000 * doubt + 10 * least * scales
        return (errors <= least) & (self._tied.any((-2, -1)) | agrees)

    def _alike(self, shift: Values) -> Values:
        """The pairs whose vectors must be free to turn into each other."""
        return self._tied | (self._gaps <= self._accuracy.aim * shift[..., None, None])

    @property
    def _basis_tolerance(self) -> float:
        return 30 * self._accuracy.least

    def _is_same_in_another_basis(self, change: Values, scales: Values) -> Values:
        return self._largest(change) <= min(self._basis_tolerance, 0.03) * scales

    def _rule_suffices(self, limits: Sequence[Values], errors: Values, scales: Values) -> Values:
        """Where the missing terms are zero, as for a projector, the rule's own result has less rounding."""
        first, *rest = map(self._largest, limits)
        change = self._relative(self._gradients, limits, [np.maximum(first, scales), *rest])
        return self._tied.any((-2, -1)) & (change <= 2 * errors + 100 * self._rounding)


def extrapolated(window: Sequence[Values]) -> Values:
    """From the results at `RATIOS` of a step. It adds changes from the last, so that a constant comes out exactly."""
    first, *rest = (float(weight) * (x - window[-1]) for weight, x in zip(WEIGHTS, window[:-1], strict=False))
    return window[-1] + sum(rest, first)


def at_zero(pairs: Values, together: Values) -> Values:
    return (together & pairs.diagonal(0, -2, -1)[..., None, :]).any(-1)


def reflected_direction(count: int, dtype: DType) -> Values:
    """One that favours no vector."""
    places = np.arange(count)
    return 1.5 + np.cos(2.4 * places) * (np.exp(1j * (places + 1)) if dtype.kind == "c" else 1)


def _greatest(values: Iterable[Values]) -> Values:
    return functools.reduce(np.maximum, values)


def _of_pairs(x: Values) -> Values:
    return np.maximum(x[..., None, :], x[..., None])
