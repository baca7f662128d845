"""Normalisation by the statistics of each sample."""

from __future__ import annotations

from opdef import ops
from opdef.core.dims import DimLike, product, provably_differ
from opdef.core.errors import InvalidArgumentError
from opdef.core.operand import Operand


def group_norm(x: Operand, groups: DimLike, scale: Operand | None, bias: Operand | None, epsilon: float) -> Operand:
    """Of [N, C, ...], with a scale and a bias for each channel. Instance norm has as many groups as channels."""
    batch, channels, *sizes = x.shape
    each = 1 if groups == channels else channels // groups
    if provably_differ(each * groups, channels):
        raise InvalidArgumentError(f"{channels} channels do not make {groups} equal groups")
    rows = ops.layer_norm(ops.reshape(x, (batch, groups, each * product(sizes))), None, None, epsilon, -1)
    result, per_channel = ops.reshape(rows, x.shape), (channels, *[1] * len(sizes))
    result = result if scale is None else result * ops.reshape(scale, per_channel).astype(x.dtype)
    return result if bias is None else result + ops.reshape(bias, per_channel).astype(x.dtype)
