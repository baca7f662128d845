"""Matrices of the form V M Vᴴ, with the batch in the lanes: functions of Hermitian matrices, and gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from opdef.backends.cpu.simd.lanes import WIDTH, abs1, any_lane, conj, imag, larger, like, marks, where
from opdef.backends.cpu.simd.matrices import copy, largest, scale_columns, total_size
from opdef.backends.cpu.simd.products import multiply, multiply_to_hermitian


def eigh_grad(operands: Any) -> int:
    """Marks where the loss depends on a tie, and as a second kind where it depends on a phase."""
    w, v, dw, dv, out, m, with_vectors, tie_tolerance, asymmetry_tolerance = operands[0]
    size, zero = len(w), like(w[0], 0)
    level, visible = tie_tolerance * largest(w), asymmetry_tolerance * largest(dw)
    narrow_level = asymmetry_tolerance**2 * largest(w)
    on_tie = on_phase = zero > zero
    if with_vectors:
        multiply(v.H, dv, m)
        turning = scale = zero
        for i in range(size):
            turning, scale = larger(abs(imag(m[i, i])), turning), larger(largest(m[i]), scale)
        on_phase = turning > asymmetry_tolerance * scale
    for i in range(size):
        for j in range(i):
            narrow = abs(w[j] - w[i]) <= narrow_level
            if any_lane(narrow):
                tied = abs(w[j] - w[i]) <= level
                on_tie |= tied & (w[j] == w[i]) & (abs(dw[j] - dw[i]) > visible)
                for k in range(size if with_vectors else 0):
                    on_tie |= tied & (abs1(m[k, i]) + abs1(m[k, j]) != 0)
                    reach = larger(abs1(m[k, i]), abs1(m[k, j]))
                    on_tie |= narrow & (abs1(m[i, j] - conj(m[j, i])) < asymmetry_tolerance**2 * reach)
    if with_vectors:
        for i in range(size):
            m[i, i] = dw[i]
            for j in range(i):
                gap = w[j] - w[i]
                m[i, j] = entry = where(abs(gap) <= level, 0, (m[i, j] - conj(m[j, i])) / gap * 0.5)
                m[j, i] = conj(entry)
        multiply(v, m, dv)
        multiply_to_hermitian(dv, v.H, out)
    else:
        scale_columns(v, dw, m)
        multiply_to_hermitian(m, v.H, out)
    return marks(on_tie) | marks(on_phase) << WIDTH


def funmh(operands: Any) -> int:
    v, values, out, spare = operands[0]
    scale_columns(v, values, spare)
    multiply_to_hermitian(spare, v.H, out)
    return marks(~(total_size(out) < np.inf))


def funmh_grad(operands: Any) -> int:
    v, differences, grad, out = operands[0]
    multiply(v.H, grad, out)
    multiply(out, v, grad)
    for i in range(len(v)):
        for j in range(i + 1):
            mean = (grad[i, j] + conj(grad[j, i])) * 0.5
            grad[j, i], grad[i, j] = differences[j, i] * conj(mean), differences[i, j] * mean
    multiply(v, grad, out)
    multiply(out, v.H, grad)
    copy(grad, out)
    return 0


def divided_differences(operands: Any) -> int:
    """The op's composite, step for step, up to the check that the result is finite. Marks where it is not."""
    points, values, noises, slopes, out, margin = operands[0]
    for i in range(len(points)):
        for j in range(len(points)):
            run, rise, noise = points[j] - points[i], values[j] - values[i], noises[j] + noises[i]
            a, b, c, d = slopes[j, j], slopes[i, j], slopes[j, i], slopes[i, i]
            outer, inner = a + d, b + c
            mean = (outer + 5 * inner) / 12
            bend = abs(outer - inner) + abs(d - a - 5**0.5 * (c - b))
            ratio = bend / (abs(outer) + abs(inner))
            use_mean = (abs(rise - mean * run) <= margin * noise) & ~(bend * ratio * ratio * abs(run) > noise)
            out[i, j] = where(use_mean, mean, rise / run)
    return marks(~(total_size(out) < np.inf))
