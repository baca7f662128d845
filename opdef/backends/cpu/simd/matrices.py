"""Steps that several decompositions share."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.backends.cpu.simd.compiler import inlined, subroutine
from opdef.backends.cpu.simd.exponents import power_of_two, scale_exponent
from opdef.backends.cpu.simd.lanes import (
    abs1,
    abs2,
    any_lane,
    conj,
    copysign,
    imag,
    is_complex,
    larger,
    larger_part,
    like,
    real,
    sqrt,
    unit,
    where,
)

EPSILON = float(np.finfo(np.float64).eps)
TINY = 1e-140
"""Beside numbers near 1, smaller ones count as zero. The square of a larger one keeps all its digits."""
TIE = 2.0**-40
"""Values this close, beside the largest, have vectors that depend on how they were computed."""


@inlined
def reciprocal(x: Any) -> Any:
    """For magnitudes between TINY and 1 / TINY."""
    return conj(x) * (1 / abs2(x)) if is_complex(x) else like(x, 1 / real(x))


@inlined
def is_moderate(size: Any) -> Any:
    return (size > TINY) & (size < 1 / TINY)


@subroutine
def largest(vector: Any) -> Any:
    size = larger_part(vector[0])
    for i in range(1, len(vector)):
        size = larger(larger_part(vector[i]), size)
    return size


@subroutine
def total_size(a: Any) -> Any:
    """The sum of the entries' magnitudes, which is not finite if one of them is not."""
    total = like(real(a[0, 0]), 0)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            total += abs1(a[i, j])
    return total


@subroutine
def scale_to_one(a: Any) -> tuple[Any, Any]:
    """Divide `a` by a power of two near its size. Returns that power, and where the size is not finite."""
    total = total_size(a)
    exponent = scale_exponent(total)
    shrink = power_of_two(-exponent)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] *= shrink
    return power_of_two(exponent), ~(total < np.inf)


@subroutine
def copy(source: Any, target: Any) -> None:
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@subroutine
def scale_columns(source: Any, factors: Any, target: Any) -> None:
    for i in range(len(source)):
        for j in range(len(factors)):
            target[i, j] = source[i, j] * factors[j]


@subroutine
def fill_identity(a: Any) -> None:
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] = 1.0 if i == j else 0.0


@inlined
def reflector(head: Any, tail: Any) -> tuple[Any, Any, Any]:
    """I - τ u uᴴ, whose conjugate transpose takes a vector to a real number in the place of its entry `head`.

    `tail` is the squared length of the other entries. Returns that number, τ, and the factor that turns the other
    entries into those of u, which has 1 for the head.
    """
    needed = tail + abs2(imag(head)) > TINY * TINY
    image = -copysign(sqrt(abs2(head) + tail), real(head))
    excess = head - image
    return where(needed, image, real(head)), where(needed, -excess / image, 0), where(needed, reciprocal(excess), 0)


@subroutine
def sort_with_columns(w: Any, v: Any, rows: int) -> None:
    """Sort `w` in ascending order, and the first `rows` rows of `v` with it, by Batcher's merging network."""
    size, run = len(w), 1
    while run < size:
        distance = run
        while distance:
            for i in range(size - distance):
                j = i + distance
                if i ^ j < 2 * run and (i & distance == 0) == (distance == run):
                    swap = w[i] > w[j]
                    if any_lane(swap):
                        w[i], w[j] = where(swap, w[j], w[i]), where(swap, w[i], w[j])
                        for k in range(rows):
                            left, right = v[k, i], v[k, j]
                            v[k, i], v[k, j] = where(swap, right, left), where(swap, left, right)
            distance >>= 1
        run *= 2


@subroutine
def standardise(column: Any, pivot_threshold: float) -> Any:
    """Make the first large entry of a unit vector real and positive. Returns the factor that did so."""
    pivot = column[len(column) - 1]
    for i in range(len(column) - 2, -1, -1):
        pivot = where(abs2(column[i]) > pivot_threshold, column[i], pivot)
    phase = conj(unit(pivot))
    for i in range(len(column)):
        column[i] *= phase
    return phase
