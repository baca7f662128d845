"""How a kernel singles out entries of a batch: by name in a message, or with NaN in a result."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opdef.core.context import KernelContext
from opdef.core.devices import Array
from opdef.core.dtypes import is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError
from opdef.core.flags import current_flags
from opdef.core.meta import format_shape
from opdef.core.pieces import in_whole_batch


def no_answer(ctx: KernelContext, marked: Array, reason: str | Callable[[str], str], result: Array) -> Array:
    """For a kernel: `result`, if the op has an answer for every matrix.

    Otherwise the first that has none is refused. Under `flags(no_answer="nan")` each of them gets NaN instead.

    Args:
        marked: True where there is no answer. Its dims are the first dims of `result`.
        reason: What follows the words for the matrix, such as "is singular", or a function of those words.
        result: A dtype that has no NaN is refused under either flag.
    """
    if not ctx.xp.any(marked):
        return result
    if current_flags().no_answer == "nan" and is_differentiable(ctx.dtype_of(result)):
        return nan_where(ctx, marked, result)
    matrix = str(first_marked(ctx, marked))
    raise InvalidArgumentError(reason(matrix) if callable(reason) else f"{matrix} {reason}")


def nan_where(ctx: KernelContext, spoiled: Array | None, result: Array) -> Array:
    """`result`, with NaN throughout the batch entries that `spoiled` marks."""
    if spoiled is None:
        return result
    dtype = ctx.dtype_of(result)
    nan = ctx.asarray(complex(np.nan, np.nan) if is_complex(dtype) else np.nan, dtype)
    return ctx.xp.where(ctx.xp.reshape(spoiled, spoiled.shape + (1,) * (result.ndim - spoiled.ndim)), nan, result)


def first_marked(ctx: KernelContext, marked: Array, core_dims: int = 0) -> str | None:
    """Words for the first matrix that a mask over the batch dims and `core_dims` more marks, or None if none is."""
    if not ctx.xp.any(marked):
        return None
    mask = np.asarray(ctx.to_host(marked).any(axis=tuple(range(-core_dims, 0))))
    return matrix_at(int(np.argmax(mask)), mask.shape)


def matrix_at(flat_index: int, batch_shape: tuple[int, ...]) -> str:
    if not batch_shape:
        return "the matrix"
    index = in_whole_batch(np.unravel_index(flat_index, batch_shape), batch_shape)
    return f"the matrix at batch index {format_shape(index)}"
