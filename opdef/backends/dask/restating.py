"""Opens the nodes that cannot be cut as they stand into ones that can."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from opdef import ops
from opdef.backends.dask.scattering import as_scatter_along_axis
from opdef.core.call import apply_op, expand_composite
from opdef.core.cuts import cuttable
from opdef.core.dtypes import HALF, accumulator_dtype
from opdef.core.errors import PreconditionNotMetError
from opdef.core.kernels import has_only_builtin_kernels
from opdef.core.labels import is_batched
from opdef.core.meta import normalize_axis
from opdef.core.node import metas_of
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.ops.linalg.dot import Dot
from opdef.ops.linalg.einsum import Einsum
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.linalg.norm import VectorNorm
from opdef.ops.math.extrema import ArgMax, ArgMin
from opdef.ops.math.logsumexp import LogSumExp
from opdef.ops.math.prod import Prod
from opdef.ops.math.reduction import widened
from opdef.ops.math.sum import Sum
from opdef.ops.nn.softmax import LogSoftmax, Softmax
from opdef.ops.shape.take import ScatterAdd
from opdef.runtime.lowered import LoweredGraph, LoweredNode, Replacement, size_in_bytes
from opdef.runtime.passes import MAX_ROUNDS


def restate(graph: LoweredGraph, block_bytes: int) -> None:
    """Composites open here, where sizes are those of whole arrays: `mean` must not divide by a block's."""

    def replace(node: LoweredNode) -> Replacement:
        results: Replacement = graph.on_behalf_of(
            node.owner, "its composite", lambda: _restated(graph, node, block_bytes)
        )
        return results

    for _ in range(MAX_ROUNDS):
        if not graph.transform(replace):
            return
    raise PreconditionNotMetError(f"composites still lead to others after {MAX_ROUNDS} rounds")


def _restated(graph: LoweredGraph, node: LoweredNode, block_bytes: int) -> Replacement:
    schema, is_ours = node.schema, has_only_builtin_kernels(node.schema)
    is_cut_as_one = schema.axis_rule or is_batched(schema)
    # A user's kernel gives way to the composite only where it would need a large array whole.
    if schema.composite and not is_cut_as_one and (is_ours or _cuts_badly(node, block_bytes)):
        return expand_composite(graph, schema, node.operands, node.attrs, metas_of(node.results))
    if schema not in _FORMS or not is_ours:
        return None
    result = as_scatter_along_axis(node)
    if result is None and _cuts_badly(node, block_bytes):
        result = _FORMS[schema](node)
    return None if result is None else ((result.astype(node.results[0][0].dtype),),)


def _cuts_badly(node: LoweredNode, block_bytes: int) -> bool:
    """Whether it reads a large array whole along the first dim, or along dims that alone fill a block."""
    for value, dims in zip(node.all_operands(), cuttable(node).inputs, strict=True):
        whole = math.prod(size for size, label in zip(value.shape, dims, strict=True) if label is None)
        is_large = size_in_bytes(value) > block_bytes and whole > 1
        if is_large and (dims[0] is None or whole * value.dtype.itemsize > block_bytes):
            return True
    return False


def _in_single_precision(node: LoweredNode) -> Operand | None:
    dtype = node.results[0][0].dtype
    if dtype not in HALF:
        return None
    if "dtype" in node.attrs:
        return apply_op(node.schema, node.operands, {**node.attrs, "dtype": accumulator_dtype(dtype)})[0][0]
    operands = tuple(tuple(widened(x) if x.dtype in HALF else x for x in group) for group in node.operands)
    return apply_op(node.schema, operands, dict(node.attrs))[0][0]


def _below_peak(node: LoweredNode) -> Operand:
    x = widened(node.operands[0][0])
    return x - ops.max(x, node.attrs["axis"], keepdims=True)


def _softmax(node: LoweredNode) -> Operand:
    terms = ops.exp(_below_peak(node))
    return terms / ops.sum(terms, node.attrs["axis"], keepdims=True)


def _log_softmax(node: LoweredNode) -> Operand:
    x = _below_peak(node)
    return x - ops.logsumexp(x, node.attrs["axis"], keepdims=True)


def _first_position(extremum: Callable[..., Operand], node: LoweredNode) -> Operand:
    x, axis = node.operands[0][0], node.attrs["axis"]
    lengths = x.shape if axis is None else (x.shape[axis],) + (1,) * (x.ndim - 1 - normalize_axis(axis, x.ndim))
    positions = ops.reshape(ops.arange(math.prod(lengths)), lengths)
    found = (x == extremum(x, axis, keepdims=True)) | ops.isnan(x)
    return ops.min(ops.where(found, positions, math.prod(lengths)), axis, keepdims=node.attrs["keepdims"])


_FORMS: dict[OpSchema, Callable[[LoweredNode], Operand | None]] = {
    **{op.schema: _in_single_precision for op in (Sum, Prod, LogSumExp, VectorNorm, Matmul, Dot, Einsum, ScatterAdd)},
    Softmax.schema: _softmax,
    LogSoftmax.schema: _log_softmax,
    ArgMax.schema: functools.partial(_first_position, ops.max),
    ArgMin.schema: functools.partial(_first_position, ops.min),
}
