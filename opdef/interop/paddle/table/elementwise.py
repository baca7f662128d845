"""Elementwise ops."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from opdef import ops
from opdef.core.call import call_named
from opdef.core.dims import bounds
from opdef.core.dtypes import BOOL, FLOATING, INTEGER, DType, is_complex
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import format_shape
from opdef.core.operand import Operand
from opdef.interop.paddle.codes import code_of, dtype_of
from opdef.interop.paddle.rules import Tensors, reads, twin, writes, written_since
from opdef.interop.sizes import known_values

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

for name in ("abs", "ceil", "conj", "erf", "floor", "logical_not"):
    twin(name)
for name in ("reciprocal", "sign", "sqrt", "square", "trunc"):
    twin(name)
for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    twin(name)
    twin(f"arc{name}", f"a{name}")
for name in ("isfinite", "isinf", "isnan"):
    twin(name, f"{name}_v2")
for name in ("and", "or", "xor"):
    twin(f"bitwise_{name}", inputs="X Y")
    twin(f"logical_{name}", inputs="X Y")
twin("complex", inputs="X Y")
twin("invert", "bitwise_not")
twin("real")
twin("imag")


def _twin_in_float32(name: str) -> None:
    twin(name)

    @reads(name, name)
    def read(X: Operand) -> Any:
        """Integers give float32."""
        return call_named(name, X.astype("float32") if X.dtype in INTEGER else X)


for name in ("exp", "expm1", "log", "log10", "log1p", "log2"):
    _twin_in_float32(name)


def _with_rank(x: Operand, ndim: int, axis: int) -> Operand:
    """An operand of lower rank, lined up from dim `axis` of the other."""
    trailing = ndim - axis - x.ndim
    if axis == -1 or x.ndim == ndim or trailing == 0:
        return x
    if axis < 0 or trailing < 0:
        raise InvalidArgumentError(f"an operand of shape {format_shape(x.shape)} does not fit at axis {axis}")
    return ops.reshape(x, x.shape + (1,) * trailing)


def _quotient(x: Operand, y: Operand) -> Operand:
    if x.dtype not in INTEGER:
        return x / y
    known = [known_values(x), known_values(y)]
    if all(sizes is not None and all(bounds(size)[0] >= 0 for size in sizes.flat) for sizes in known):
        return ops.floor_divide(x, y)
    return ops.floor_divide(abs(x), abs(y)) * ops.sign(x) * ops.sign(y)


def _binary(legacy: str, native: str, read: Callable[..., Operand] | None = None, note: str = "") -> None:
    """`read` is for a legacy op that does not do what the native one does, for some dtypes."""

    def read_aligned(X: Operand, Y: Operand, *, axis: int = -1) -> Any:
        ndim = max(X.ndim, Y.ndim)
        return (read or functools.partial(call_named, native))(_with_rank(X, ndim, axis), _with_rank(Y, ndim, axis))

    def write(out: Writer, X: Operand, Y: Operand) -> Any:
        return out.finish(legacy, {"X": X, "Y": Y}, axis=-1)

    read_aligned.__doc__ = note
    reads(legacy, native)(read_aligned)
    writes(native, legacy)(write)


# Of two legacy names for one op, the later one is written.
for legacy, native in {
    "grad_add": "add",
    "minus": "subtract",
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_pow": "pow",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
    "less_than": "less",
    "less_equal": "less_equal",
    "greater_than": "greater",
    "greater_equal": "greater_equal",
}.items():
    _binary(legacy, native)
_binary("elementwise_div", "divide", _quotient, "Integers are truncated towards zero.")


def _nearly_equal(x: Operand, y: Operand) -> Operand:
    tolerance = 1e-15 if written_since(3, 1) else 1e-8
    return (x == y) | (abs(x - y).astype("float64") < tolerance) if x.dtype in FLOATING else x == y


_LOOSE = "Floats that differ by less than 1e-8 count as equal; from Paddle 3.1 on, 1e-15."
_binary("equal", "equal", _nearly_equal, _LOOSE)
_binary("not_equal", "not_equal", lambda x, y: ~_nearly_equal(x, y), _LOOSE)


@writes("equal", "equal less_equal")
def write_equal(out: Writer, X: Operand, Y: Operand) -> Any:
    """Floats are compared both ways, as the legacy op is not exact."""
    if is_complex(X.dtype):
        return (X.real == Y.real) & (X.imag == Y.imag)
    return (X <= Y) & (Y <= X) if X.dtype in FLOATING else out.finish("equal", {"X": X, "Y": Y}, axis=-1)


@writes("not_equal", "equal logical_not")
def write_not_equal(out: Writer, X: Operand, Y: Operand) -> Operand:
    return ops.logical_not(X == Y)


@writes("floor_divide", "elementwise_floordiv elementwise_mod")
def write_floor_divide(out: Writer, X: Operand, Y: Operand) -> Any:
    if X.dtype in INTEGER:
        return out.finish("elementwise_floordiv", {"X": X, "Y": Y}, axis=-1)
    return ops.where(Y == 0, X / Y, ops.floor((X - ops.remainder(X, Y)) / Y + 0.5))


def _twin_of_one_shape(native: str, legacy: str, inputs: str, output: str = "Out") -> None:
    """For legacy ops that do not broadcast."""
    twin(native, legacy, inputs, output)

    @writes(native, legacy)
    def write(out: Writer, *operands: Operand) -> Any:
        slots = {slot: ops.broadcast_to(x, out.result.shape) for slot, x in zip(inputs.split(), operands, strict=True)}
        return out.finish(legacy, slots, output)


_twin_of_one_shape("arctan2", "atan2", "X1 X2")
_twin_of_one_shape("nextafter", "nextafter", "x y", "out")
_twin_of_one_shape("where", "where", "Condition X Y")


@writes("logaddexp", "elementwise_max log1p exp")
def write_logaddexp(out: Writer, X: Operand, Y: Operand) -> Operand:
    return ops.maximum(X, Y) + ops.log1p(ops.exp(ops.where(X == Y, 0, -abs(X - Y))))


@reads("scale", "multiply add")
def read_scale(
    X: Operand,
    ScaleTensor: Operand | None = None,
    *,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
) -> Operand:
    """For integers, the factor and the bias are truncated first."""
    number: Callable[[float], Any] = bool if X.dtype in BOOL else math.trunc if X.dtype in INTEGER else float
    shifted = X + number(bias) if bias and not bias_after_scale else X
    if ScaleTensor is not None:
        shifted = shifted * ops.reshape(ScaleTensor, ()).astype(X.dtype)
    elif scale != 1:
        shifted = shifted * number(scale)
    return shifted + number(bias) if bias and bias_after_scale else shifted


@writes("negative", "scale")
def write_negative(out: Writer, X: Operand) -> Any:
    return out.finish("scale", {"X": X}, scale=-1.0, bias=-0.0, bias_after_scale=True)


@reads("sum", "add")
def read_sum(X: Tensors) -> Operand:
    return functools.reduce(operator.add, X)


@reads("pow", "pow")
def read_pow(X: Operand, FactorTensor: Operand | None = None, *, factor: float = 1.0) -> Operand:
    if FactorTensor is not None:
        return X ** ops.reshape(FactorTensor, ()).astype(X.dtype)
    return X ** (math.trunc(factor) if X.dtype in INTEGER else factor)


@writes("scaled_pow", "elementwise_pow elementwise_mul")
def write_scaled_pow(out: Writer, Scale: Operand, X: Operand, Y: Operand) -> Operand:
    return Scale * X ** ops.where(Scale == 0, 0, Y)


@reads("rsqrt", "sqrt reciprocal")
def read_rsqrt(X: Operand) -> Operand:
    return ops.reciprocal(ops.sqrt(X))


@writes("trunc", "trunc")
def write_trunc(out: Writer, X: Operand) -> Any:
    # The legacy op passes integers through float64.
    return X if X.dtype in INTEGER else out.finish("trunc", {"X": X})


@reads("round", "round trunc")
def read_round(X: Operand, *, decimals: int = 0) -> Operand:
    """Halves go away from zero; from Paddle 3.1 on, to the even neighbour."""
    if X.dtype in INTEGER:
        return X
    if decimals:
        factor = 10.0 ** abs(decimals)
        return read_round(X * factor) / factor if decimals > 0 else read_round(X / factor) * factor
    return ops.round(X) if written_since(3, 1) else round_half_away(X)


def round_half_away(x: Operand) -> Operand:
    whole = ops.trunc(x)
    return ops.where(abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


@writes("round", "round")
def write_round(out: Writer, X: Operand, *, decimals: int) -> Any:
    """Only to whole numbers. Halves go to the even one."""
    if decimals or is_complex(X.dtype):
        raise UnimplementedError("legacy Paddle rounds only real numbers, and only to whole ones")
    if X.dtype in INTEGER:
        return X
    away, even = out.finish("round", {"X": X}), 2 * out.finish("round", {"X": X / 2})
    return ops.where(abs(away - X) == 0.5, even, away)


@reads("clip", "clip")
def read_clip(X: Operand, Min: Operand | None = None, Max: Operand | None = None, *, min: float, max: float) -> Operand:
    def bound(tensor: Operand | None, value: float) -> Any:
        if tensor is not None:
            return ops.reshape(tensor, ())
        if X.dtype not in INTEGER:
            return value
        return int(np.clip(np.array(math.trunc(value), object), np.iinfo(X.dtype).min, np.iinfo(X.dtype).max))

    return ops.clip(X, bound(Min, min), bound(Max, max))


@reads("brelu", "clip")
def read_brelu(X: Operand, *, t_min: float = 0.0, t_max: float = 24.0) -> Operand:
    return ops.clip(X, t_min, t_max)


@writes("clip", "clip")
def write_clip(out: Writer, X: Operand, Min: Operand | None, Max: Operand | None) -> Any:
    low, high = (None if bound is None or bound.ndim else bound.constant_value for bound in (Min, Max))
    if X.dtype == np.float32 and low is not None and high is not None and low <= high:
        return out.finish("clip", {"X": X}, min=float(low), max=float(high))
    raised = X if Min is None else ops.maximum(X, Min)
    return raised if Max is None else ops.minimum(raised, Max)


@reads("cast transfer_dtype", "cast", ignored="in_dtype")
def read_cast(X: Operand, *, out_dtype: int) -> Operand:
    dtype = dtype_of(out_dtype)
    return (X if is_complex(dtype) or dtype in BOOL else X.real).astype(dtype)


@writes("cast", "cast")
def write_cast(out: Writer, X: Operand, *, dtype: DType) -> Any:
    return out.finish("cast", {"X": X}, in_dtype=code_of(X.dtype), out_dtype=code_of(dtype))
