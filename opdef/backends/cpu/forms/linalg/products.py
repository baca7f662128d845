"""Matrix products."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Variable
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import loop
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.numbers import times_plus
from opdef.backends.cpu.codegen.tensors import (
    Formula,
    Tensor,
    is_tiny,
    lanes_of_register,
    new,
    reduced,
    reshaped,
    runs,
    stored,
)
from opdef.backends.cpu.forms.linalg.steps import blocks, by_size
from opdef.backends.cpu.forms.reductions import refer_complex_infinities
from opdef.core.meta import TensorMeta
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.linalg.transposed_matmul import TransposedMatmul

MOST_UNROLLED_PRODUCTS = 64
# Past these counts for one entry, BLAS is faster: by itself, and in the place of a loop's call of Python.
MOST_LEADING_PRODUCTS, MOST_PRODUCTS = 2**9, 2**18


def _tile(size: int, most: int) -> int:
    """The fewest blocks, as even as they can be."""
    return -(-size // -(-size // most))


@by_size
def multiply(x: Array, y: Array, out: Array, adds: bool = False) -> None:
    """A tile of sums stays in registers, for one register's lanes at a time. With `adds`, `out` is added to."""
    size = out.real.dtype.itemsize
    lanes = min(out.lanes, vector_bytes() // size)
    # The CPUs with the widest registers have twice as many.
    height, width = 2 if out.dtype.kind == "c" else 4, 4 if vector_bytes() == 64 else 2
    for lane in loop(0, out.lanes, lanes, unroll=None if lanes == out.lanes else False):
        left, right, result = (
            a if a.lanes == 1 else a.but(pointer=a.pointer.moved(lane * size), lanes=lanes) for a in (x, y, out)
        )
        for rows in blocks(len(out), _tile(len(out), height)):
            for columns in blocks(out.shape[1], _tile(out.shape[1], width)):
                _add_up_tile(left, right, result, rows, columns, lanes, adds)


def _add_up_tile(x: Array, y: Array, out: Array, rows: Any, columns: Any, lanes: int, adds: bool = False) -> None:
    cells = list(itertools.product(rows, columns))
    sums = [Variable(out[cell] if adds else 0, out.dtype, lanes) for cell in cells]
    for k in loop(x.shape[1]):
        left, right = [x[i, k] for i in rows], [y[k, j] for j in columns]
        for (a, b), so_far in zip(itertools.product(left, right), sums, strict=True):
            so_far.value = times_plus(a, b, so_far.value)
    for cell, found in zip(cells, sums, strict=True):
        out[cell] = found.value


@subroutine
def _multiply_by_rows(x: Array, y: Array, out: Array) -> None:
    """For a batch of one, a run of each row takes the lanes."""
    # Half of the registers hold sums.
    sums = (16 if vector_bytes() == 64 else 8) // (2 if out.dtype.kind == "c" else 1)
    for run in runs(out.shape[1], out.dtype, max(2, sums // len(out))):
        height = max(1, sums // -(-run.lanes // lanes_of_register(out.dtype)))
        for rows in blocks(len(out), _tile(len(out), height)):
            _add_up_tile(x, y, out, rows, [run], run.lanes)


def _has_adjacent_columns(x: Array) -> bool:
    return bool(x.strides[1] == x.real.dtype.itemsize)


def product(x: Array, y: Array) -> Array:
    (rows, depth), columns, lanes = x.shape, y.shape[1], max(x.lanes, y.lanes)
    if lanes == 1 and columns == 1 < rows and not _has_adjacent_columns(x):
        return product(y.T, x.T).T
    out = new([rows, columns], x.dtype, lanes)
    count = rows * depth * columns * (4 if x.dtype.kind == "c" else 1)
    if count <= MOST_UNROLLED_PRODUCTS and is_tiny(out.shape, lanes) and (lanes > 1 or is_tiny([depth], 1)):
        for i, j in itertools.product(range(rows), range(columns)):
            total = x[i, 0] * y[0, j]
            for k in range(1, depth):
                total = times_plus(x[i, k], y[k, j], total)
            out[i, j] = total
    elif lanes > 1:
        multiply(x, y, out)
    elif columns == 1 or (rows == 1 and _has_adjacent_columns(y.T)):
        terms = Formula(operator.mul, *((x, y.T) if columns == 1 else (y.T, x)), dtype=x.dtype)
        return reshaped(reduced(terms, [1], operator.add, 0, x.dtype), out.shape)
    else:
        _multiply_by_rows(x, y if _has_adjacent_columns(y) or rows <= 8 else stored(y), out)
    return out.settle()


def _count(X: TensorMeta, Y: TensorMeta, transpose_x: bool = False, transpose_y: bool = False) -> int:
    depth = X.shape[-2 if transpose_x else -1]
    return int(math.prod(X.shape[-2:]) * math.prod(Y.shape[-2:]) // depth)


@form(
    Matmul,
    TransposedMatmul,
    in_lanes=Limit(64, 64),
    alone=Limit(1024, 1024),
    when=lambda X, Y, **attrs: X.dtype.kind != "b" and _count(X, Y, **attrs) <= MOST_PRODUCTS,
    leads=lambda X, Y, **attrs: _count(X, Y, **attrs) <= MOST_LEADING_PRODUCTS,
    nanoseconds=4,
    call_microseconds=6,
    compile_milliseconds=8,
)
def matmul(ctx: FormContext, x: Array, y: Array, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    left, right = x[None, :] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
    left, right = left.T if transpose_x else left, right.T if transpose_y else right
    if len(right) == 1 and ctx.out.ndim == 2 and x.dtype.kind != "c":
        return Formula(operator.mul, left, right, dtype=x.dtype)
    out = product(left, right)
    refer_complex_infinities(ctx, out, x, y)
    return reshaped(out, ctx.out.shape)
