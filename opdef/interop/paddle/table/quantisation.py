"""Simulated quantisation. `Scale` is the largest magnitude, not the step, and `ZeroPoint` has no effect."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from opdef import ops
from opdef.core.errors import UnimplementedError
from opdef.core.meta import normalize_axis
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import reads
from opdef.interop.paddle.table.elementwise import round_half_away

Bits = Annotated[int, Field(ge=1, le=16)]
_LARGEST_OF_FLOAT8 = (448, 57344)


def _per_channel(scale: Operand, x: Operand, axis: int) -> Operand:
    """A negative axis means one scale for the whole tensor."""
    if axis < 0:
        return ops.reshape(scale, ())
    return ops.reshape(scale, (x.shape[axis], *[1] * (x.ndim - 1 - normalize_axis(axis, x.ndim))))


def _largest(bit_length: int, qmax: int | None) -> int:
    if qmax in _LARGEST_OF_FLOAT8:
        raise UnimplementedError("floats of 8 bits are not supported")
    return 2 ** (bit_length - 1) - 1 if qmax is None else qmax


@reads("quantize_linear", "round clip", outputs="Y", ignored="qmin")
def read_quantize_linear(
    X: Operand,
    Scale: Operand,
    ZeroPoint: Operand | None = None,
    InAccum: Operand | None = None,
    InState: Operand | None = None,
    *,
    quant_axis: int = 0,
    bit_length: Bits = 8,
    qmax: int | None = None,
    round_type: Literal[0, 1] = 0,
    is_test: Literal[True] = True,
    only_observer: bool = False,
) -> Operand:
    """The result stays floating-point. It is rounded, so no gradient passes."""
    if only_observer:
        return X
    scale, largest = _per_channel(Scale, X, quant_axis), _largest(bit_length, qmax)
    factor = largest * (1 / ops.where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type:
        return round_half_away(factor * ops.clip(X, -scale, scale))
    return ops.clip(ops.round(factor * X), -largest - 1, largest)


@reads("dequantize_linear", "multiply divide", outputs="Y", ignored="qmin round_type")
def read_dequantize_linear(
    X: Operand,
    Scale: Operand,
    ZeroPoint: Operand | None = None,
    InAccum: Operand | None = None,
    InState: Operand | None = None,
    *,
    quant_axis: int = 0,
    bit_length: Bits = 8,
    qmax: int | None = None,
    only_observer: bool = False,
) -> Operand:
    x = X.astype(Scale.dtype)
    return x if only_observer else x * _per_channel(Scale, X, quant_axis) / _largest(bit_length, qmax)
