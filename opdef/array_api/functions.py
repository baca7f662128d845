"""The functions of the main namespace."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef import ops
from opdef.array_api.adapting import one_as, several_as
from opdef.core import meta
from opdef.core.dims import DimLike
from opdef.core.operand import Operand, OperandLike

abs = one_as(np.abs)
acos = one_as(np.acos)
acosh = one_as(np.acosh)
add = one_as(np.add)
all = one_as(np.all)
any = one_as(np.any)
arange = one_as(np.arange)
argmax = one_as(np.argmax)
argmin = one_as(np.argmin)
asin = one_as(np.asin)
asinh = one_as(np.asinh)
astype = one_as(np.astype)
atan = one_as(np.atan)
atan2 = one_as(np.atan2)
atanh = one_as(np.atanh)
bitwise_and = one_as(np.bitwise_and)
bitwise_invert = one_as(np.bitwise_invert)
bitwise_left_shift = one_as(np.bitwise_left_shift)
bitwise_or = one_as(np.bitwise_or)
bitwise_right_shift = one_as(np.bitwise_right_shift)
bitwise_xor = one_as(np.bitwise_xor)
broadcast_arrays = several_as(np.broadcast_arrays)
broadcast_to = one_as(np.broadcast_to)
ceil = one_as(np.ceil)
concat = one_as(np.concat)
conj = one_as(np.conj)
copysign = one_as(np.copysign)
cos = one_as(np.cos)
cosh = one_as(np.cosh)
count_nonzero = one_as(np.count_nonzero)
cumulative_prod = one_as(np.cumulative_prod)
cumulative_sum = one_as(np.cumulative_sum)
diff = one_as(np.diff)
divide = one_as(np.divide)
empty = one_as(np.empty)
empty_like = one_as(np.empty_like)
equal = one_as(np.equal)
exp = one_as(np.exp)
expand_dims = one_as(np.expand_dims)
expm1 = one_as(np.expm1)
eye = one_as(np.eye)
flip = one_as(np.flip)
floor = one_as(np.floor)
floor_divide = one_as(np.floor_divide)
full = one_as(np.full)
full_like = one_as(np.full_like)
greater = one_as(np.greater)
greater_equal = one_as(np.greater_equal)
hypot = one_as(np.hypot)
imag = one_as(np.imag)
isfinite = one_as(np.isfinite)
isin = one_as(np.isin)
isinf = one_as(np.isinf)
isnan = one_as(np.isnan)
less = one_as(np.less)
less_equal = one_as(np.less_equal)
linspace = one_as(np.linspace)
log = one_as(np.log)
log10 = one_as(np.log10)
log1p = one_as(np.log1p)
log2 = one_as(np.log2)
logaddexp = one_as(np.logaddexp)
logical_and = one_as(np.logical_and)
logical_not = one_as(np.logical_not)
logical_or = one_as(np.logical_or)
logical_xor = one_as(np.logical_xor)
matmul = one_as(np.matmul)
matrix_transpose = one_as(np.matrix_transpose)
max = one_as(np.max)
maximum = one_as(np.maximum)
mean = one_as(np.mean)
meshgrid = several_as(np.meshgrid)
min = one_as(np.min)
minimum = one_as(np.minimum)
moveaxis = one_as(np.moveaxis)
multiply = one_as(np.multiply)
negative = one_as(np.negative)
nextafter = one_as(np.nextafter)
nonzero = several_as(np.nonzero)
not_equal = one_as(np.not_equal)
ones = one_as(np.ones)
ones_like = one_as(np.ones_like)
permute_dims = one_as(np.permute_dims)
positive = one_as(np.positive)
pow = one_as(np.pow)
prod = one_as(np.prod)
real = one_as(np.real)
reciprocal = one_as(np.reciprocal)
remainder = one_as(np.remainder)
repeat = one_as(np.repeat)
reshape = one_as(np.reshape)
roll = one_as(np.roll)
round = one_as(np.round)
searchsorted = one_as(np.searchsorted)
sign = one_as(np.sign)
signbit = one_as(np.signbit)
sin = one_as(np.sin)
sinh = one_as(np.sinh)
sqrt = one_as(np.sqrt)
square = one_as(np.square)
squeeze = one_as(np.squeeze)
stack = one_as(np.stack)
std = one_as(np.std)
subtract = one_as(np.subtract)
sum = one_as(np.sum)
take = one_as(np.take)
take_along_axis = one_as(np.take_along_axis)
tan = one_as(np.tan)
tanh = one_as(np.tanh)
tensordot = one_as(np.tensordot)
tile = one_as(np.tile)
tril = one_as(np.tril)
triu = one_as(np.triu)
trunc = one_as(np.trunc)
unique_all = several_as(np.unique_all)
unique_counts = several_as(np.unique_counts)
unique_inverse = several_as(np.unique_inverse)
unique_values = one_as(np.unique_values)
unstack = several_as(np.unstack)
var = one_as(np.var)
vecdot = one_as(np.vecdot)
where = one_as(np.where)
zeros = one_as(np.zeros)
zeros_like = one_as(np.zeros_like)


def asarray(
    obj: Any, /, *, dtype: DTypeLike | None = None, device: str | None = None, copy: bool | None = None
) -> Operand:
    return one_as(np.asarray)(obj, dtype, device=device, copy=copy)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Operand:
    return asarray(x if isinstance(x, Operand) else np.from_dlpack(x), device=device, copy=copy)


def broadcast_shapes(*shapes: tuple[DimLike, ...]) -> tuple[DimLike, ...]:
    return functools.reduce(meta.broadcast_shapes, map(meta.as_shape, shapes), ())


def clip(x: Operand, /, min: OperandLike | None = None, max: OperandLike | None = None) -> Operand:
    """In the dtype of `x`."""
    return ops.clip(x, min, max).astype(x.dtype)


def argsort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Operand:
    if not descending:
        return ops.argsort(x, axis)
    # Sorting the mirror image keeps equal elements in their order.
    return ops.subtract(x.shape[axis] - 1, flip(ops.argsort(flip(x, axis), axis), axis))


def sort(x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Operand:
    return ops.take_along_axis(x, argsort(x, axis=axis, descending=True), axis) if descending else ops.sort(x, axis)
