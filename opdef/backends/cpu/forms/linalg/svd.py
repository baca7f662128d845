"""The singular value decomposition, by Drmač and Veselić: pivoted QR, then rotations between the rows of R.

Pivoting keeps the digits of small values however rows and columns are scaled. It also leaves no row of R that is
only another's rounding error, so a matrix of low rank takes no longer than any other.
"""

from __future__ import annotations

from opdef.backends.cpu.codegen.arrays import Array, Variable, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import assign, indices, leave_if, loop, unrolled, when
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import Number, abs1, abs2, cast, conj, sqrt, times_plus, where
from opdef.backends.cpu.codegen.values import DOUBLE, any_lane
from opdef.backends.cpu.forms.linalg.moves import (
    Rotation,
    bring_up,
    place_of_greatest,
    reflect,
    reflector,
    sort_by,
    standardise,
)
from opdef.backends.cpu.forms.linalg.steps import (
    EPSILON,
    UNROLLED_SIDE,
    State,
    any_non_finite,
    entries,
    fill_identity,
    has_faint_line,
    multiply_by,
    scale_to_one,
    spoil,
    total,
    wide,
    widened,
)
from opdef.core.meta import TensorMeta
from opdef.ops.linalg.spectrum import pivot_threshold
from opdef.ops.linalg.svd import Svd, Svdvals

# Convergence is quadratic, and takes under ten at these sizes.
MAX_SWEEPS = 30
# Rotations take fourth powers. These stay in range from the size that the matrix is given down to the least pivot,
# which stands in for zero so that its vector is found like any other.
_SIZE, _LEAST_PIVOT = 2.0**200, 2.0**-200


def _has_one_answer(X: TensorMeta, *, full_matrices: bool) -> bool:
    """Several extra columns of a full factor are whichever basis the method happens to give."""
    return not full_matrices or abs(X.shape[-1] - X.shape[-2]) <= 1


@form(Svd, in_lanes=Limit(32, 24), alone=Limit(16, 12), nanoseconds=300, when=_has_one_answer)
def svd(ctx: FormContext, x: Array, *, full_matrices: bool) -> tuple[Array, ...]:
    results = tuple(empty(meta.shape, wide(meta.dtype)) for meta in ctx.outputs)
    ctx.refer(_decompose(x, *results))
    return results


@form(Svdvals, in_lanes=Limit(24, 16), alone=Limit(16, 12), nanoseconds=120)
def svdvals(ctx: FormContext, x: Array) -> Array:
    values = empty(ctx.out.shape, DOUBLE)
    ctx.refer(_decompose(x, None, values, None))
    return values


@subroutine
def _decompose(x: Array, u: Array | None, s: Array, vh: Array | None) -> Number:
    """Returns where it is in doubt."""
    count, is_wide = len(s), len(x) < x.shape[1]
    with unrolled(max(x.shape) < UNROLLED_SIDE + (x.dtype.kind != "c")):
        a = widened(x.T if is_wide else x)
        spoiled, doubtful = any_non_finite(entries(a)), has_faint_line(a)
        scale = scale_to_one(a)
        multiply_by(a, _SIZE)
        pivots, taus = empty([count, 2], DOUBLE), empty([count], a.dtype)
        _triangularise(a, pivots, taus)
        work = empty([count, count if u is None else 2 * count], a.dtype)
        for i, j in indices([count, count]):
            work[i, j] = where(j < i, 0.0, a[i, j])
        if u is not None:
            fill_identity(work[:, count:])
        doubtful |= _orthogonalise(work)
        keys = empty([count], DOUBLE)
        for i in loop(count):
            keys[i] = -sqrt(total(map(abs2, entries(work[i, :count]))))
        sort_by(keys, None if u is None else work)
        for i in loop(count):
            s[i] = where(keys[i] < -1000 * _LEAST_PIVOT, keys[i] * (-1 / _SIZE) * scale, 0)
        if u is not None and vh is not None:
            left, right = empty(u.shape, u.dtype), empty(vh.shape, vh.dtype)
            _find_vectors(a, pivots, taus, work, keys, *((right.T, left.T) if is_wide else (left, right)))
            _standardise_pairs(left, right, count)
            assign(u, left)
            assign(vh, right)
    with unrolled(False):
        spoil(spoiled, u, s, vh)
    return doubtful & ~spoiled


def _triangularise(a: Array, pivots: Array, taus: Array) -> None:
    """Each step brings up the longest column, and then its largest entry. Reflections are left under the diagonal."""
    rows, count = a.shape
    for k in loop(count):
        lengths = ((j, total(abs2(a[i, j]) for i in loop(k, rows))) for j in loop(k, count))
        pivots[k, 1] = place_of_greatest(k, lengths)
        bring_up(pivots[k, 1], k, a.T)
        pivots[k, 0] = place_of_greatest(k, ((i, abs1(a[i, k])) for i in loop(k, rows)))
        bring_up(pivots[k, 0], k, a[:, k:])
        image, taus[k], factor = reflector(a[k, k], total(abs2(a[i, k]) for i in loop(k + 1, rows)))
        a[k, k] = where(abs(image) < _LEAST_PIVOT, _LEAST_PIVOT, image)
        multiply_by(a[k + 1 :, k], factor)
        reflect(a[k:, k + 1 :], a[k:, k], conj(taus[k]))


def _orthogonalise(work: Array) -> Number:
    """Rotate pairs of rows until those of the leading square are orthogonal. Returns where they never were."""
    count, sweep = len(work), State(rotated=False)
    for _ in loop(MAX_SWEEPS, unroll=False):
        sweep.rotated = False
        for p in loop(count):
            for q in loop(p + 1, count):
                sums, overlap = State(upper=0.0, lower=0.0), Variable(cast(0, work.dtype))
                for j in loop(count):
                    upper, lower = work[p, j], work[q, j]
                    sums.upper, sums.lower = sums.upper + abs2(upper), sums.lower + abs2(lower)
                    overlap.value = times_plus(upper, conj(lower), overlap.value)
                needed = abs2(overlap.value) > sums.upper * sums.lower * (count * EPSILON**2)
                with when(any_lane(needed)):
                    sweep.rotated |= needed
                    turn = Rotation.of(needed, sums.lower - sums.upper, overlap.value)
                    for j in loop(work.shape[1]):
                        work[p, j], work[q, j] = turn.of_rows(work[p, j], work[q, j])
        leave_if(~any_lane(sweep.rotated))
    return sweep.rotated


def _find_vectors(a: Array, pivots: Array, taus: Array, work: Array, keys: Array, long: Array, short: Array) -> None:
    """The factors of the tall matrix: `long` gets the left vectors as columns, and `short` the right ones as rows."""
    count = len(work)
    fill_identity(long)
    for i in loop(count):
        inverse = -1 / keys[i]
        for j in loop(count):
            short[i, j], long[j, i] = work[i, j] * inverse, conj(work[i, count + j])
    for k in loop(count - 1, -1, -1):
        reflect(long[k:], a[k:, k], taus[k])
        bring_up(pivots[k, 0], k, long)
        bring_up(pivots[k, 1], k, short.T)


def _standardise_pairs(u: Array, vh: Array, count: int) -> None:
    """A right vector turns with its left one. An extra vector follows the same rule by itself."""
    for i in loop(count):
        multiply_by(vh[i], conj(standardise(u.T[i], pivot_threshold(len(u)))))
    for side in u.T, vh:
        for i in loop(count, len(side)):
            standardise(side[i], pivot_threshold(side.shape[1]))
