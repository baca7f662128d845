"""Swaps, reflections and rotations, which each lane makes or leaves out by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opdef.backends.cpu.codegen.arrays import Array, Index
from opdef.backends.cpu.codegen.control import loop, when
from opdef.backends.cpu.codegen.numbers import Number, abs2, cast, conj, copysign, is_pair, larger, sqrt, where
from opdef.backends.cpu.codegen.values import DOUBLE, INDEX, constant
from opdef.backends.cpu.forms.linalg.steps import TINY, State, folded, if_any, multiply_by, plus_products, reciprocal


def swap(mask: Number, a: Array, i: Index, j: Index) -> None:
    """Two entries of a vector, or two rows of a matrix."""
    first, second = (a[k] if a.ndim > 1 else a.view((k, None)) for k in (i, j))
    for k in loop(len(first) if a.ndim == 1 else a.shape[1]):
        x, y = first[k], second[k]
        first[k], second[k] = where(mask, y, x), where(mask, x, y)


def place_of_greatest(first: Index, sizes: Iterable[tuple[Index, Number]]) -> Number:
    """As a float, since each lane has its own."""
    best = State(size=0.0, place=cast(first, DOUBLE))
    for place, size in sizes:
        best.place = where(size > best.size, cast(place, DOUBLE), best.place)
        best.size = larger(size, best.size)
    return best.place


def bring_up(place: Number, k: Index, *arrays: Array) -> None:
    """Swap row `k` of the arrays with the row at `place`, which is not above it."""
    for i in loop(k + 1, len(arrays[0])):
        with if_any(mask := place == cast(i, DOUBLE)):
            for a in arrays:
                swap(mask, a, k, i)


def sort_by(keys: Array, *arrays: Array | None) -> None:
    """Put the keys in ascending order, and the rows of the arrays with them."""
    for i, j in _merging_pairs(len(keys)):
        with if_any(mask := keys[i] > keys[j]):
            for a in keys, *arrays:
                if a is not None:
                    swap(mask, a, i, j)


def _merging_pairs(size: int) -> Iterator[tuple[Index, Index]]:
    """Batcher's sorting network."""
    for level in loop((size - 1).bit_length()):
        for step in loop(level, -1, -1):
            run, distance = (constant(1, INDEX) << exponent for exponent in (level, step))
            for i in loop(size - distance):
                j = i + distance
                is_pair = ((i ^ j) < 2 * run) & (((i & distance) == 0) == (distance == run))
                if is_pair.number is None or is_pair.number:
                    with when(is_pair):
                        yield i, j


def reflector(head: Number, tail: Number) -> tuple[Number, Number, Number]:
    """I - τ u uᴴ, whose conjugate transpose takes a vector to a real number in the place of its entry `head`.

    `tail` is the squared length of the other entries. Returns that number, τ, and the factor that turns the other
    entries into those of u, which has 1 for the head.
    """
    needed = tail + abs2(head.imag) > TINY * TINY
    image = -copysign(sqrt(abs2(head) + tail), head.real)
    excess = head - image
    return where(needed, image, head.real), where(needed, -excess / image, 0), where(needed, reciprocal(excess), 0)


def reflect(a: Array, u: Array, tau: Number) -> None:
    """Multiply `a` from the left by I - τ u uᴴ. The first entry of `u` is taken to be 1."""
    for j in loop(a.shape[1]):
        along = tau * plus_products(a[0, j], ((conj(u[i]), a[i, j]) for i in loop(1, u.shape[0])))
        a[0, j] -= along
        for i in loop(1, u.shape[0]):
            a[i, j] -= along * u[i]


class Rotation(NamedTuple):
    """It makes a Hermitian 2×2 matrix diagonal, and moves `shift` from the first value to the second."""

    cosine: Number
    sine: Number
    shift: Number

    @classmethod
    def of(cls, needed: Number, gap: Number, coupling: Number) -> Rotation:
        """`gap` is the second diagonal entry less the first, and `coupling` is the entry above the diagonal."""
        square = abs2(coupling)
        root = sqrt(gap * gap + 4 * square)
        adjacent = abs(gap) + root
        inverse = 1 / sqrt(2 * root * adjacent)
        signed = where(needed, copysign(2 * inverse, gap), 0)
        shift = (square * signed) * where(needed, 2 * root * inverse, 0)
        return cls(where(needed, adjacent * inverse, 1), coupling * signed, shift)

    def of_rows(self, upper: Number, lower: Number) -> tuple[Number, Number]:
        return self.cosine * upper - self.sine * lower, conj(self.sine) * upper + self.cosine * lower

    def of_columns(self, left: Number, right: Number) -> tuple[Number, Number]:
        return self.cosine * left - conj(self.sine) * right, self.sine * left + self.cosine * right


def standardise(column: Array, pivot_threshold: float) -> Number:
    """Make the first large entry of a unit vector real and positive. Returns the factor that did so."""
    last = len(column) - 1
    earlier = (column[i] for i in loop(last - 1, -1, -1))
    pivot = folded(lambda later, x: where(abs2(x) > pivot_threshold, x, later), column[last], earlier)
    phase = conj(pivot) / sqrt(abs2(pivot)) if is_pair(pivot) else copysign(1.0, pivot)
    multiply_by(column, phase)
    return phase
