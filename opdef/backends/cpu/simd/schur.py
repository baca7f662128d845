"""The Schur form of general matrices by the QR iteration, with the batch in the lanes.

The order in which eigenvalues come out hangs on every choice of scale, shift and split. These are made by LAPACK's
rules, so that a program's results keep their order when it moves from the reference kernel to this one. A matrix for
which rounding could tip a choice is marked.

`h` and `z` have a border of zeros below and to the right, so that the last reflection needs no case of its own.
"""

from __future__ import annotations

from typing import Any

from numba.extending import overload

from opdef.backends.cpu.simd.compiler import inlined, subroutine
from opdef.backends.cpu.simd.lanes import (
    abs1,
    abs2,
    any_lane,
    conj,
    copysign,
    imag,
    is_complex,
    like,
    magnitude,
    make_complex,
    real,
    sqrt,
    where,
)
from opdef.backends.cpu.simd.matrices import EPSILON, TINY, reciprocal, reflector

# After this many steps without an eigenvalue, LAPACK tries other shifts.
MAX_STEPS_PER_SPLIT = 9
# Relative to the numbers that it is made from, a difference below this could have come out with the other sign.
CLOSE_CALL = 1e-7
LARGE_COUPLING = 0.01


@subroutine
def balance(a: Any, scales: Any) -> Any:
    """Scale by powers of two until each row is about as long as its column. Marks what a permutation could split."""
    size, zero = len(a), like(scales[0], 0)
    doubtful = zero > zero
    for i in range(size):
        column, row, scales[i] = zero, zero, 1.0
        for j in range(size):
            if j != i:
                column, row = column + abs2(a[j, i]), row + abs2(a[i, j])
        doubtful |= ~((column > TINY) & (row > TINY))
    changed = True
    while changed:
        changed = False
        for i in range(size):
            column, row, factor = zero, zero, zero + 1
            for j in range(size):
                column, row = column + abs2(a[j, i]), row + abs2(a[i, j])
            doubtful |= ~((column > TINY) & (row > TINY) & (column + row < 1 / TINY))
            column, row = where(doubtful, 1, sqrt(column)), where(doubtful, 1, sqrt(row))
            before = column + row
            while any_lane((2 * column < row) | (column >= 2 * row)):
                step = where(2 * column < row, 2, where(column >= 2 * row, 0.5, zero + 1))
                column, row, factor = column * step, row / step, factor * step
            gains = column + row < 0.95 * before
            if any_lane(gains):
                changed, factor = True, where(gains, factor, 1)
                scales[i], inverse = scales[i] * factor, 1 / factor
                for j in range(size):
                    a[j, i] *= factor
                    a[i, j] *= inverse
    return doubtful


@subroutine
def reduce_to_hessenberg(h: Any, z: Any, u: Any) -> None:
    """Zero what is below the subdiagonal by reflections, which are also applied to the columns of `z`."""
    size = len(u)
    for k in range(1, size - 1):
        tail = like(real(u[0]), 0)
        for i in range(k + 1, size):
            tail += abs2(h[i, k - 1])
        image, tau, factor = reflector(h[k, k - 1], tail)
        h[k, k - 1], u[k] = image, 1.0
        for i in range(k + 1, size):
            u[i], h[i, k - 1] = h[i, k - 1] * factor, 0.0
        for j in range(k, size):
            total = like(tau, 0)
            for i in range(k, size):
                total += conj(u[i]) * h[i, j]
            total *= conj(tau)
            for i in range(k, size):
                h[i, j] -= total * u[i]
        for i in range(2 * size):
            row, total = h[i] if i < size else z[i - size], like(tau, 0)
            for j in range(k, size):
                total += row[j] * u[j]
            total *= tau
            for j in range(k, size):
                row[j] -= total * conj(u[j])


@inlined
def split_block(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any, Any]:
    """The eigenvalues of [[a, b], [c, d]] less `d`, the farther one first, and where which is which is a close call.

    Of a real block's conjugate pair, the one above the axis comes first.
    """
    half_gap = 0.5 * (a - d)
    square = half_gap * half_gap + b * c
    x, y = real(square), imag(square)
    size = magnitude(square)
    major = sqrt(0.5 * (size + abs(x)))
    minor = 0.5 * y / (major + TINY) if is_complex(a) else y
    root = make_complex(where(x < 0, abs(minor), major), where(x < 0, copysign(major, y), minor))
    alignment = real(conj(half_gap) * root)
    far = half_gap + where(alignment < 0, -root, root)
    close = ~(abs(alignment) > CLOSE_CALL * size)
    return far, -b * c * reciprocal(far), close if is_complex(a) else close & ~(x < 0)


def _first_column(h: Any, m: int, shift: Any) -> tuple[Any, Any, Any]:
    """Column `m` of h - shift from its diagonal down, or for a real `h` that of (h - shift)(h - conj(shift))."""
    raise NotImplementedError


@overload(_first_column)
def _first_column_by_type(h, m, shift):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    def single(h, m, shift):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return h[m, m] - shift, h[m + 1, m], like(shift, 0)

    def double(h, m, shift):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        below = h[m + 1, m]
        return (
            abs2(h[m, m] - shift) + h[m, m + 1] * below,
            below * (h[m, m] + h[m + 1, m + 1] - 2 * real(shift)),
            below * h[m + 2, m + 1],
        )

    return single if h.lanes.is_complex else double


@subroutine
def iterate(h: Any, z: Any, before: Any, norm: Any) -> Any:
    """Take a Hessenberg `h` to Schur form, which for a real matrix keeps 2×2 blocks. Returns where it is in doubt.

    `before` is a workspace for the subdiagonal of the step before.
    """
    nothing = like(h[0, 0], 0)
    size, zero = len(before), real(nothing)
    for k in range(size):
        before[k] = 1.0
    span = 1 if is_complex(nothing) else 2
    doubtful, steps, previous = zero > zero, zero, zero
    while True:
        # Each lane works on its last block that is still too large, which ends at row `bottom`.
        bottom, run = zero, zero
        a = b = c = d = nothing
        for k in range(1, size):
            below, upper, lower = magnitude(h[k, k - 1]), h[k - 1, k - 1], h[k, k]
            # A coupling that vanishes in one step has cancelled, and only luck says if what is left counts as zero.
            doubtful |= (below < CLOSE_CALL**2 * norm) & (before[k] > LARGE_COUPLING * norm)
            before[k] = zero if is_complex(nothing) else below
            # The second test, by Ahues and Tisseur, spares the small eigenvalues of a graded matrix.
            coupled = (below > EPSILON * (abs1(upper) + abs1(lower))) | (
                abs1(h[k, k - 1] * h[k - 1, k]) > EPSILON * abs1(lower) * abs1(upper - lower)
            )
            h[k, k - 1], run = where(coupled, h[k, k - 1], 0), where(coupled, run + 1, 0)
            ends = run >= span
            bottom, a, d = where(ends, k, bottom), where(ends, upper, a), where(ends, lower, d)
            b, c = where(ends, h[k - 1, k], b), where(ends, h[k, k - 1], c)
        steps, previous = where(bottom == previous, steps + 1, 1), bottom
        _, near, close = split_block(a, b, c, d)
        doubtful |= (bottom > 0) & (close | (steps > MAX_STEPS_PER_SPLIT))
        bottom = where(doubtful, 0, bottom)
        if not any_lane(bottom > 0):
            return doubtful
        # The step starts at the last row where that disturbs the rows above by no more than rounding.
        start, x, y, w = zero + size, nothing, nothing, nothing
        for m in range(size - 1 - span, -1, -1):
            first, second, third = _first_column(h, m, d + near)
            starts = (start == size) & (bottom >= m + span)
            if m:
                around = abs1(h[m, m]) + abs1(h[m + 1, m + 1]) + (span - 1) * abs1(h[m - 1, m - 1])
                starts &= magnitude(h[m, m - 1]) * (magnitude(second) + abs1(third)) <= EPSILON * abs1(first) * around
            start, x, y, w = (
                where(starts, m, start),
                where(starts, first, x),
                where(starts, second, y),
                where(starts, third, w),
            )
        for k in range(size - 1):
            inside, chasing = (start <= k) & (bottom > k), (start < k) & (bottom > k)
            if not any_lane(inside):
                continue
            if k:
                x, y, w = (
                    where(chasing, h[k, k - 1], x),
                    where(chasing, h[k + 1, k - 1], y),
                    where(chasing, h[k + 2, k - 1], w),
                )
            image, tau, factor = reflector(x, abs2(y) + abs2(w))
            tau, u, v = where(inside, tau, 0), where(inside, y * factor, 0), where(inside, w * factor, 0)
            if k:
                h[k, k - 1] = where(chasing, image, h[k, k - 1] * (1 - conj(tau)))
                h[k + 1, k - 1], h[k + 2, k - 1] = (
                    where(chasing, 0, h[k + 1, k - 1]),
                    where(chasing, 0, h[k + 2, k - 1]),
                )
            _reflect(h.T, k, size, k, conj(tau), conj(u), conj(v))
            _reflect(h, 0, min(k + 4, size), k, tau, u, v)
            _reflect(z, 0, size, k, tau, u, v)


@inlined
def _reflect(a: Any, start: int, stop: int, k: int, tau: Any, u: Any, v: Any) -> None:
    """Multiply columns `k` to `k + 2` of some rows by the reflection whose vector is (1, u, v)."""
    for i in range(start, stop):
        total = (a[i, k] + a[i, k + 1] * u + a[i, k + 2] * v) * tau
        a[i, k] -= total
        a[i, k + 1] -= total * conj(u)
        a[i, k + 2] -= total * conj(v)
