"""The Schur form of general matrices by the QR iteration.

The order in which eigenvalues come out hangs on every choice of scale, shift and split. These are made by LAPACK's
rules, so that a program's results keep their order when it moves from the reference kernel to this code. A matrix for
which rounding could tip a choice is in doubt.

`h` and `z` have a border of zeros below and to the right, so that the last reflection needs no case of its own.
"""

from __future__ import annotations

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable, empty
from opdef.backends.cpu.codegen.control import assign, leave_if, loop, when
from opdef.backends.cpu.codegen.numbers import (
    Complex,
    Number,
    abs1,
    abs2,
    cast,
    conj,
    copysign,
    is_pair,
    smaller,
    sqrt,
    where,
)
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.moves import reflect, reflector
from opdef.backends.cpu.forms.linalg.steps import EPSILON, TINY, State, entries, multiply_by, reciprocal, total

# After this many steps without an eigenvalue, LAPACK tries other shifts.
MAX_STEPS_PER_SPLIT = 9
# Relative to the numbers that it is made from, a difference below this could have come out with the other sign.
CLOSE_CALL = 1e-7
LARGE_COUPLING = 0.01
# Each pass of balancing, and each doubling in it, gains a fixed factor within the range of floats.
_MAX_BALANCING_STEPS = 100_000


def _magnitude(x: Number) -> Number:
    return sqrt(abs2(x)) if is_pair(x) else abs(x)


def balance(a: Array, scales: Array) -> Number:
    """Scale by powers of two until each row is about as long as its column. Marks what a permutation could split."""
    size, state = len(a), State(doubtful=False)
    assign(scales, 1.0)
    for i in loop(size):
        for line in a[i], a.T[i]:
            state.doubtful |= ~(total(where(j == i, 0, abs2(line[j])) for j in loop(size)) > TINY)
    for _ in loop(_MAX_BALANCING_STEPS, unroll=False):
        changed = Variable(False, lanes=1)
        for i in loop(size):
            column, row = (total(map(abs2, entries(line))) for line in (a.T[i], a[i]))
            state.doubtful |= ~((column > TINY) & (row > TINY) & (column + row < 1 / TINY))
            column, row = (where(state.doubtful, 1, sqrt(square)) for square in (column, row))
            now = State(column=column, row=row, factor=1.0)
            for _ in loop(_MAX_BALANCING_STEPS, unroll=False):
                grows, shrinks = 2 * now.column < now.row, now.column >= 2 * now.row
                leave_if(~any_lane(grows | shrinks))
                step = where(grows, 2.0, where(shrinks, 0.5, 1.0))
                now.column, now.row, now.factor = now.column * step, now.row / step, now.factor * step
            gains = now.column + now.row < 0.95 * (column + row)
            with when(any_lane(gains)):
                changed.value, factor = True, where(gains, now.factor, 1)
                scales[i] *= factor
                multiply_by(a.T[i], factor)
                multiply_by(a[i], 1 / factor)
        leave_if(~changed.value)
    return state.doubtful


def reduce_to_hessenberg(h: Array, z: Array) -> None:
    """Zero what is below the subdiagonal by reflections, which are also applied to the columns of `z`."""
    size = len(z)
    u = empty([size], h.dtype)
    for k in loop(1, size - 1):
        h[k, k - 1], tau, factor = reflector(h[k, k - 1], total(abs2(h[i, k - 1]) for i in loop(k + 1, size)))
        for i in loop(k + 1, size):
            u[i], h[i, k - 1] = h[i, k - 1] * factor, 0.0
        reflect(h[k:size, k:size], u[k:], conj(tau))
        for i in loop(k + 1, size):
            u[i] = conj(u[i])
        for a in h, z:
            reflect(a.T[k:size, :size], u[k:], tau)


def split_block(a: Number, b: Number, c: Number, d: Number) -> tuple[Number, Number, Number]:
    """The eigenvalues of [[a, b], [c, d]] less `d`, the farther one first, and where which is which is a close call.

    Of a real block's conjugate pair, the one above the axis comes first.
    """
    half_gap = 0.5 * (a - d)
    square = half_gap * half_gap + b * c
    x, y, size = square.real, square.imag, _magnitude(square)
    major = sqrt(0.5 * (size + abs(x)))
    minor = 0.5 * y / (major + TINY) if is_pair(a) else y
    root = Complex(where(x < 0, abs(minor), major), where(x < 0, copysign(major, y), minor))
    alignment = (conj(half_gap) * root).real
    far = half_gap + where(alignment < 0, -root, root)
    close = ~(abs(alignment) > CLOSE_CALL * size)
    return far, -b * c * reciprocal(far), close if is_pair(a) else close & ~(x < 0)


def iterate(h: Array, z: Array, norm: Number, given_up: Number) -> Number:
    """Take a Hessenberg `h` to Schur form, which for a real matrix keeps 2×2 blocks. Returns where it is in doubt."""
    size, state = len(z), State(doubtful=given_up, steps=0.0, bottom=0.0)
    before = empty([size], DOUBLE)
    assign(before, 1.0)
    for _ in loop((MAX_STEPS_PER_SPLIT + 1) * size, unroll=False):
        block = _last_block(h, before, norm)
        state.steps = where(block.bottom == state.bottom, state.steps + 1, 1)
        _, near, close = split_block(block.a, block.b, block.c, block.d)
        state.doubtful |= block.doubtful | ((block.bottom > 0) & (close | (state.steps > MAX_STEPS_PER_SPLIT)))
        state.bottom = where(state.doubtful, 0, block.bottom)
        leave_if(~any_lane(state.bottom > 0))
        _chase(h, z, _start_of_step(h, state.bottom, block.d + near), state.bottom)
    return state.doubtful | (state.bottom > 0)


def _span(h: Array) -> int:
    return 1 if h.dtype.kind == "c" else 2


def _last_block(h: Array, before: Array, norm: Number) -> State:
    """Each lane's last block that is still too large ends at row `bottom`, in the corner [[a, b], [c, d]].

    `before` has the subdiagonal of the step before.
    """
    zero = cast(0, h.dtype)
    block = State(bottom=0.0, run=0.0, a=zero, b=zero, c=zero, d=zero, doubtful=False)
    for k in loop(1, len(before)):
        below, upper, lower = _magnitude(h[k, k - 1]), h[k - 1, k - 1], h[k, k]
        # A coupling that vanishes in one step has cancelled, and only luck says if what is left counts as zero.
        block.doubtful |= (below < CLOSE_CALL**2 * norm) & (before[k] > LARGE_COUPLING * norm)
        before[k] = 0.0 if is_pair(zero) else below
        # The second test, by Ahues and Tisseur, spares the small eigenvalues of a graded matrix.
        coupled = (below > EPSILON * (abs1(upper) + abs1(lower))) | (
            abs1(h[k, k - 1] * h[k - 1, k]) > EPSILON * abs1(lower) * abs1(upper - lower)
        )
        h[k, k - 1], block.run = where(coupled, h[k, k - 1], 0), where(coupled, block.run + 1, 0)
        corner = {"bottom": cast(k, DOUBLE), "a": upper, "b": h[k - 1, k], "c": h[k, k - 1], "d": lower}
        block.update(block.run >= _span(h), **corner)
    return block


def _start_of_step(h: Array, bottom: Number, shift: Number) -> State:
    """The last row at which a step disturbs those above by no more than rounding, and its first column (x, y, w)."""
    size, span, zero = len(h) - 1, _span(h), cast(0, h.dtype)
    step = State(start=float(size), x=zero, y=zero, w=zero)
    for m in loop(size - 1 - span, -1, -1):
        above, below = where(m == 0, 0, m - 1), h[m + 1, m]
        if span == 1:
            x, y, w = h[m, m] - shift, below, zero
        else:
            x, y = abs2(h[m, m] - shift) + h[m, m + 1] * below, below * (h[m, m] + h[m + 1, m + 1] - 2 * shift.real)
            w = below * h[m + 2, m + 1]
        around = abs1(h[m, m]) + abs1(h[m + 1, m + 1]) + (abs1(h[above, above]) if span == 2 else 0.0)
        is_gentle = _magnitude(h[m, above]) * (_magnitude(y) + abs1(w)) <= EPSILON * abs1(x) * around
        at = cast(m, DOUBLE)
        step.update((step.start == size) & (bottom >= at + span) & (is_gentle | (m == 0)), start=at, x=x, y=y, w=w)
    return step


def _chase(h: Array, z: Array, step: State, bottom: Number) -> None:
    size = len(z)
    for k in loop(size - 1):
        at, left = cast(k, DOUBLE), where(k == 0, size, k - 1)
        inside, chasing = (step.start <= at) & (bottom > at), (step.start < at) & (bottom > at)
        with when(any_lane(inside)):
            x, y, w = (where(chasing, h[k + i, left], first) for i, first in enumerate([step.x, step.y, step.w]))
            image, tau, factor = reflector(x, abs2(y) + abs2(w))
            tau, *u = (where(inside, part, 0) for part in [tau, y * factor, w * factor][: 1 + _span(h)])
            h[k, left] = where(chasing, image, h[k, left] * (1 - conj(tau)))
            for i in 1, 2:
                h[k + i, left] = where(chasing, 0, h[k + i, left])
            _reflect_columns(h.T, k, size, k, conj(tau), [conj(part) for part in u])
            _reflect_columns(h, 0, smaller(k + 4, size), k, tau, u)
            _reflect_columns(z, 0, size, k, tau, u)


def _reflect_columns(a: Array, start: Index, stop: Index, k: Index, tau: Number, u: list[Number]) -> None:
    """Multiply some rows, from column `k` on, by the reflection whose vector is (1, *u)."""
    for i in loop(start, stop):
        along = sum((a[i, k + j] * part for j, part in enumerate(u, 1)), a[i, k]) * tau
        a[i, k] -= along
        for j, part in enumerate(u, 1):
            a[i, k + j] -= along * conj(part)
