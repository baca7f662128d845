"""The QR decomposition by reflections, with LAPACK's signs."""

from __future__ import annotations

from opdef.backends.cpu.codegen.arrays import Array, empty
from opdef.backends.cpu.codegen.control import indices, loop
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.numbers import Number, abs2, conj, where
from opdef.backends.cpu.codegen.values import DOUBLE
from opdef.backends.cpu.forms.linalg.moves import reflect, reflector
from opdef.backends.cpu.forms.linalg.steps import (
    State,
    any_non_finite,
    by_size,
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
from opdef.ops.linalg.qr import Mode, Qr

# What is left of a number that a reflection has cancelled to less than this part could have had the other sign.
CLOSE_CALL = 1e-13


@form(Qr, in_lanes=Limit(48, 32), alone=Limit(32, 24), nanoseconds=80)
def qr(ctx: FormContext, x: Array, *, mode: Mode) -> tuple[Array, ...]:
    results = tuple(empty(meta.shape, wide(meta.dtype)) for meta in ctx.outputs)
    ctx.refer(_factor(x, *results))
    return results


@by_size
def _factor(x: Array, q: Array, r: Array) -> Number:
    a, (rows, _), count = widened(x), x.shape, min(x.shape)
    spoiled, state = any_non_finite(entries(a)), State(doubtful=has_faint_line(a))
    scale, taus = scale_to_one(a), empty([count], a.dtype)
    heads, tails = empty([count], DOUBLE), empty([count], DOUBLE)
    for k in loop(count):
        heads[k], tails[k] = abs2(a[k, k]), total(abs2(a[i, k]) for i in loop(k + 1, rows))
    for k in loop(count):
        head, tail = a[k, k], total(abs2(a[i, k]) for i in loop(k + 1, rows))
        # A sign hangs on that of the head, and on whether the tail is exactly zero, unless both have cancelled.
        head_cancels, tail_cancels = abs2(head.real) < CLOSE_CALL**2 * heads[k], tail < CLOSE_CALL**2 * tails[k]
        state.doubtful |= (head_cancels ^ tail_cancels) & (k < rows - 1)
        a[k, k], taus[k], factor = reflector(head, tail)
        multiply_by(a[k + 1 :, k], factor)
        reflect(a[k:, k + 1 :], a[k:, k], conj(taus[k]))
    for i, j in indices(r.shape):
        r[i, j] = where(j < i, 0.0, a[i, j] * scale)
    fill_identity(q)
    for k in loop(count - 1, -1, -1):
        reflect(q[k:, k:], a[k:, k], taus[k])
    spoil(spoiled, q, r)
    return state.doubtful & ~spoiled
