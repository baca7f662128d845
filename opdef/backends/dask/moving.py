"""Ops that move data from block to block. Their portable kernels run on Dask arrays, so Dask works out how."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from opdef.core.context import KernelContext
from opdef.core.devices import HOST, Array, Device
from opdef.core.kernels import has_only_builtin_kernels
from opdef.core.node import Node
from opdef.ops.math.cumulative import CumProd, CumSum
from opdef.ops.shape.fill import Arange
from opdef.ops.shape.join import Concat
from opdef.ops.shape.pad import Pad
from opdef.ops.shape.reshape import Reshape
from opdef.ops.shape.slice import Slice, SliceGrad
from opdef.ops.shape.split import Split
from opdef.runtime.lowered import LoweredNode

_MOVERS = {op.schema for op in (Slice, SliceGrad, Split, Concat, Pad, Reshape, CumSum, CumProd, Arange)}


def can_move(node: Node) -> bool:
    return node.schema in _MOVERS and has_only_builtin_kernels(node.schema)


def move(node: LoweredNode, operands: Sequence[Array], block_bytes: int) -> list[Array]:
    """The node's results as Dask arrays, in whatever chunks Dask gives them."""
    arrays = iter(operands)
    inputs = node.schema.pack_inputs(tuple(tuple(next(arrays) for _ in group) for group in node.operands))
    # The kernel of arange counts on the host.
    portable = (k.function for k in reversed(node.schema.kernels) if k.backend == "any" and not k.when)
    kernel = _arange if node.schema is Arange.schema else next(portable)
    results = kernel(KernelContext(node, _device(block_bytes), node.owner.schema.type), *inputs, **node.attrs)
    return [array for group in node.schema.unpack_outputs(results, "the kernel") for array in group]


def _arange(ctx: KernelContext, *, start: Any, stop: Any, step: Any, dtype: object) -> Array:
    first = 0 if stop is None else start
    steps = da.arange(ctx.out.size, dtype=np.int64, chunks=ctx.zeros(ctx.out.shape, np.int64).chunks)
    # NumPy's step is the rounded distance between the first two values.
    return ctx.astype(first + steps * (first + step - first), ctx.out.dtype)


def _device(block_bytes: int) -> Device:
    """The part of the array API that those kernels use."""

    def zeros(shape: tuple[int, ...], *, dtype: Any, device: object) -> Array:
        chunks = normalize_chunks("auto", shape, limit=block_bytes, dtype=dtype) if 0 not in shape else -1
        return da.zeros(shape, dtype=dtype, chunks=chunks)

    def reshape(x: Array, shape: tuple[int, ...]) -> Array:
        if 0 in shape:
            return zeros(shape, dtype=x.dtype, device=None)
        try:
            return x.reshape(shape, limit=block_bytes)
        except NotImplementedError:  # Dask either merges dims or splits them.
            return x.reshape(-1, limit=block_bytes).reshape(shape, limit=block_bytes)

    xp = SimpleNamespace(
        astype=da.Array.astype,
        concat=da.concatenate,
        cumulative_prod=da.cumprod,
        cumulative_sum=da.cumsum,
        reshape=reshape,
        take=da.take,
        zeros=zeros,
    )
    device = Device("dask", xp, np.asarray, np.asarray)
    device.native_dtypes = HOST.native_dtypes
    return device
