"""When a batch of small matrices goes to a batch-in-lanes kernel, and how its hard cases come back.

Such a kernel handles the ordinary matrices, and marks those that are not finite, singular, tied or otherwise in
doubt. The reference kernel then computes these, so their results, errors and warnings are its own.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef.core import Array, KernelContext, TensorMeta
from opdef.core.dtypes import DType, is_complex
from opdef.core.errors import OpdefError
from opdef.core.jit import repays_jit
from opdef.core.locks import imported
from opdef.core.pieces import running_piece
from opdef.core.threads import limit_blas_threads, map_ranges, most_threads, thread_count

# With fewer matrices most lanes are idle.
MIN_BATCH = 16
_DOUBTFUL_ELEMENTS_PER_PART = 2**13


class Crossover(NamedTuple):
    """The largest matrices on which a kernel beats the reference, as `benchmarks/crossovers.py` measures them."""

    real: int
    complex: int
    nanoseconds: float
    """What the reference spends on each element of a small matrix."""

    def limit(self, dtype: DType) -> int:
        return self.complex if is_complex(dtype) else self.real

    def admits(self, *matrices: TensorMeta, size: float | None = None) -> bool:
        """`size` is that of the square matrices that cost as much; by default the longest side."""
        elements = [math.prod(meta.shape[-2:]) for meta in matrices]
        size = size or max(side for meta in matrices for side in meta.shape[-2:])
        limit = self.limit(matrices[0].dtype)
        if size > limit or 0 in elements:
            return False
        count = math.prod(np.broadcast_shapes(*(meta.shape[:-2] for meta in matrices)))
        # Near the limit the gain is about two, so every thread must have its lanes half full.
        enough = count >= MIN_BATCH * max(1, most_threads() * size / (2 * limit))
        return enough and repays_jit(count * max(elements) * self.nanoseconds * 1e-9)


def in_lanes(kernel: str, *arguments: Any, **options: Any) -> Array | None:
    """`over_batch` for the kernel "module.function" of `simd`. This is where Numba is first loaded."""
    return imported("opdef.backends.cpu.simd.batches").over_batch(kernel, *arguments, **options)


def settle(
    ctx: KernelContext,
    marked: Array | None,
    reference: Callable[..., Any],
    inputs: Sequence[tuple[Array, int]],
    outputs: Sequence[Array],
    **attrs: Any,
) -> None:
    """Overwrite the marked entries of `outputs` with what `reference(ctx, *inputs, **attrs)` gives for them."""
    if marked is None:
        return
    indices = np.nonzero(marked)
    spread = [np.broadcast_to(array, marked.shape + array.shape[array.ndim - rank :]) for array, rank in inputs]

    def redo(context: KernelContext, arrays: list[Array], chosen: Any) -> None:
        results = reference(context, *arrays, **attrs)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            output[chosen] = result

    def redo_quietly(start: int, stop: int) -> bool:
        chosen, context = tuple(index[start:stop] for index in indices), copy.copy(ctx)
        context.out = TensorMeta((stop - start, *ctx.out.shape[marked.ndim :]), ctx.out.dtype)
        with running_piece(range(stop - start)) as piece:
            try:
                redo(context, [array[chosen] for array in spread], chosen)
            except OpdefError:
                return False
        return not piece.warnings

    grain = 1 + _DOUBTFUL_ELEMENTS_PER_PART * marked.size // spread[0].size
    with limit_blas_threads(max(1, thread_count() // len(indices[0]))):
        quiet = all(map_ranges(redo_quietly, len(indices[0]), grain))
    if not quiet:
        # An error or a warning must name the matrix by its place in the whole batch.
        redo(ctx, [array for array, _ in inputs], ...)
