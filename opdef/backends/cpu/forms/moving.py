"""Ops that only move elements, or look at them in another way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.codegen.arrays import Array
from opdef.backends.cpu.codegen.control import indices
from opdef.backends.cpu.codegen.forms import FormContext, Limit, form, tensor_form
from opdef.backends.cpu.codegen.numbers import cast, conj, where
from opdef.backends.cpu.codegen.tensors import fill, filled, is_tiny, new, reshaped, viewed, views
from opdef.core.context import KernelContext
from opdef.core.devices import HOST
from opdef.core.meta import normalize_axis
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.shape.along import on_axis
from opdef.ops.shape.index import array_index
from opdef.ops.shape.pad import per_dim
from opdef.ops.shape.scalar import scalar_array

_VIEW: dict[str, Any] = {"nanoseconds": 0}
_COPY: dict[str, Any] = {"nanoseconds": 0.1, "call_microseconds": 10}
_TRIANGLES: dict[str, Any] = {
    "in_lanes": Limit(128, 128),
    "alone": Limit(64, 64),
    "nanoseconds": 3,
    "call_microseconds": 10,
    "compile_milliseconds": 0,
}


@tensor_form("slice", "transpose", "diagonal", "split", **_VIEW)
def as_its_kernel_looks(ctx: FormContext, x: Array, **attrs: Any) -> Any:
    """The op's strided kernel, run on an array with the same strides, tells those of the view."""
    kernel = next(kernel for kernel in ctx.node.schema.kernels if kernel.is_view and kernel.is_builtin)
    context = KernelContext(ctx.node, HOST, ctx.node.schema.type)
    found = views(x, lambda array: kernel.function(context, array, **attrs))
    assert found
    return found if ctx.node.schema.outputs[0].variadic else found[0]


@tensor_form("reshape", "squeeze", "expand_dims", "stop_gradient", "match_shape", "checkpoints", **_VIEW)
def in_another_shape(ctx: FormContext, x: Array, *_: object, **__: object) -> Array:
    return reshaped(x, ctx.out.shape)


@tensor_form("broadcast_to", **_VIEW)
def broadcast_to(ctx: FormContext, x: Array, **_: object) -> Array:
    return viewed(x, lambda array: np.broadcast_to(array, ctx.out.shape))


@tensor_form("zero_gradient", **_VIEW)
def zeros(ctx: FormContext, **_: object) -> Array:
    return filled(ctx.out.shape, 0, ctx.out.dtype)


@tensor_form("full", **_VIEW)
def full(ctx: FormContext, *, fill_value: Any, **_: object) -> Array:
    return filled(ctx.out.shape, scalar_array(fill_value, ctx.out.dtype, "fill_value")[()], ctx.out.dtype)


def _side_by_side(ctx: FormContext, parts: Sequence[Array], axis: int) -> Array:
    out, start = new(*ctx.out, max(x.lanes for x in parts)), 0
    for x in parts:
        fill(out.view(on_axis(axis, slice(start, start + x.shape[axis]))[:-1]), x)
        start += x.shape[axis]
    return out.settle()


@tensor_form("concat", **_COPY)
def concat(ctx: FormContext, parts: list[Array], *, axis: int) -> Array:
    return _side_by_side(ctx, parts, normalize_axis(axis, ctx.out.ndim))


@tensor_form("stack", **_COPY)
def stack(ctx: FormContext, parts: list[Array], *, axis: int) -> Array:
    axis = normalize_axis(axis, ctx.out.ndim)
    return _side_by_side(ctx, [x.view(on_axis(axis, None)[:-1]) for x in parts], axis)


def _inserted(ctx: FormContext, around: Any, x: Array, where: Callable[[NDArray[Any]], NDArray[Any]]) -> Array:
    """A copy of an array or a number, with `x` in the part of it that `where` gives a view of."""
    around = around if isinstance(around, Array) else filled(ctx.out.shape, around, ctx.out.dtype)
    out = new(*ctx.out, max(around.lanes, x.lanes))
    # Where `x` is a block, only what lies around it need be filled first.
    places = where(np.arange(ctx.out.size).reshape(out.shape)).ravel()
    block = [slice(int(along.min()), int(along.max()) + 1) for along in np.unravel_index(places, out.shape or (1,))][
        : out.ndim
    ]
    if len(places) < math.prod(part.stop - part.start for part in block):
        fill(out, around)
    else:
        for dim, inside in enumerate(block):
            for side in slice(0, inside.start), slice(inside.stop, out.shape[dim]):
                if side.start < side.stop:
                    fill(out.view((*block[:dim], side)), around.view((*block[:dim], side)))
    fill(viewed(out, where), x)
    return out.settle()


@tensor_form("slice_grad", **_COPY)
def slice_grad(ctx: FormContext, grad: Array, *, index: Any, shape: Any) -> Array:
    if grad.shape == ctx.out.shape or np.prod(grad.shape) == ctx.out.size:
        steps = [entry.step for entry in array_index(index, ctx.out.shape) if isinstance(entry, slice)]
        if all(step > 0 for step in steps):
            return reshaped(grad, ctx.out.shape)
    return _inserted(ctx, 0, grad, lambda array: array[array_index(index, array.shape)])


@tensor_form("set_slice", **_COPY)
def set_slice(ctx: FormContext, x: Array, values: Array, *, index: Any) -> Array:
    return _inserted(ctx, x, values, lambda array: array[array_index(index, array.shape)])


@tensor_form("pad", when=lambda X, *, mode, **_: mode == "constant", **_COPY)
def pad(ctx: FormContext, x: Array, *, pad_width: Any, mode: str, constant_values: Any) -> Array:
    widths = zip(x.shape, per_dim(pad_width, x.ndim), strict=True)
    interior: Any = (*(slice(before, before + size) for size, (before, _) in widths), ...)
    return _inserted(ctx, scalar_array(constant_values, x.dtype, "constant_values")[()], x, lambda a: a[interior])


@tensor_form("diag_embed", **_COPY)
def diag_embed(ctx: FormContext, x: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    return _inserted(ctx, 0, x, lambda array: array.diagonal(offset, dim1, dim2))


@tensor_form("fill_diagonal_tensor", **_COPY)
def fill_diagonal_tensor(ctx: FormContext, x: Array, y: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    return _inserted(ctx, x, y, lambda array: array.diagonal(offset, dim1, dim2))


def _by_place(x: Array, entry: Callable[[Any, Any], Any]) -> Array:
    out = new(x.shape, x.dtype, x.lanes)
    for i, j in indices(x.shape, is_tiny(x.shape, 2) or None):
        out[i, j] = entry(i, j)
    return out.settle()


@form("tril", "triu", **_TRIANGLES)
def triangle(ctx: FormContext, x: Array, *, k: int) -> Array:
    k, is_lower = max(-len(x), min(k, x.shape[1])), ctx.node.schema.type == "tril"
    return _by_place(x, lambda i, j: where(j - i <= k if is_lower else j - i >= k, x[i, j], cast(0, x.dtype)))


@form("hermitian", **_TRIANGLES)
def hermitian(ctx: FormContext, x: Array, *, UPLO: Triangle) -> Array:
    def entry(i: Any, j: Any) -> Any:
        return where(i == j, x[i, j].real, where(i > j if UPLO == "L" else i < j, x[i, j], conj(x[j, i])))

    return _by_place(x, entry)


@form("hermitian_grad", **_TRIANGLES)
def hermitian_grad(ctx: FormContext, grad: Array, *, UPLO: Triangle) -> Array:
    def entry(i: Any, j: Any) -> Any:
        both = grad[i, j] + conj(grad[j, i])
        return where(i == j, both / 2, where(i > j if UPLO == "L" else i < j, both, 0))

    return _by_place(grad, entry)
