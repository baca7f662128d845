"""Random numbers that follow from a key alone.

Each draw is a hash of the key and of its own position, so no device and no way of cutting the work changes it. Keys,
their splits and uniform draws in single and double precision are those of JAX.
"""

import math
import operator
from typing import Any

import numpy as np

from opdef import (
    FLOATING,
    Attr,
    DimAttr,
    Draw,
    DTypeAttr,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    ShapeAttr,
    TensorMeta,
    composite,
    infer_shape,
    kernel,
    ops,
    samples,
)
from opdef.extend import (
    DIFFERENTIABLE,
    HALF,
    INTEGER,
    Array,
    DimLike,
    DType,
    Labels,
    Samples,
    Shape,
    axis_rule,
    bounds,
    epsilon,
    format_shape,
    plain_function,
)
from opdef.ops.math.reduction import widened
from opdef.ops.shape.scalar import WholeAttr

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_LOW_WORD = 2**32 - 1


class Threefry(OpMaker, type="threefry", differentiable=False, internal=True):
    """The block cipher Threefry-2x32 of Salmon et al. (2011), with 20 rounds: 64 random bits for each counter."""

    Key = Input("... 2", dtypes=["uint32"])
    Counter = Input("...", dtypes=["int64"])
    High = Output("...")
    Low = Output("...")


@kernel(Threefry, backend="any")
def threefry(ctx: KernelContext, Key: Array, Counter: Array) -> tuple[Array, Array]:
    halves = (ctx.astype(half & _LOW_WORD, "uint32") for half in (Counter >> 32, Counter))
    return enciphered(Key[..., 0], Key[..., 1], *halves)


def enciphered(first: Array, second: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """From the two words of the key and of the counter. It needs nothing of them but the operators of uint32."""
    words = first, second, first ^ second ^ _KEY_PARITY
    high, low = high + words[0], low + words[1]
    for step in range(1, 6):
        for bits in _ROTATIONS[(step - 1) % 2]:
            high = high + low
            low = ((low << bits) | (low >> (32 - bits))) ^ high
        high, low = high + words[step % 3], low + (words[(step + 1) % 3] + step)
    return high, low


def _words(key: Operand, shape: Shape, *, second_draw: bool = False) -> tuple[Operand, Operand]:
    positions = ops.reshape(ops.arange(math.prod(shape)), shape)
    high, low = Threefry.call(key[(..., *[None] * len(shape), slice(None))], ~positions if second_draw else positions)
    return high, low


def _joined(high: Operand, low: Operand) -> Operand:
    return ops.left_shift(high.astype("uint64"), 32) | low.astype("uint64")


@plain_function
def random_key(seed: int | np.integer[Any] | Operand) -> Operand:
    """Makes a random key, which is two uint32, from an integer seed. A tensor of seeds gives a key for each."""
    if not isinstance(seed, Operand | np.ndarray):
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not -(2**63) <= seed < 2**64:
            raise InvalidArgumentError(f"seed must be an integer of at most 64 bits, not {seed!r}")
        seed = np.uint64(operator.index(seed) % 2**64)
    if seed.dtype not in INTEGER:
        raise InvalidArgumentError(f"seed must be an integer, not {seed.dtype}")
    bits = ops.cast(seed, "uint64")
    return ops.stack([ops.right_shift(bits, 32), bits & _LOW_WORD], -1).astype("uint32")


class Keyed(OpMaker, differentiable=False):
    Key = Input("... 2", dtypes=["uint32"], doc="From `random_key` or `random_split`. A batch gives draws for each.")
    Out = Output()


def _drawn(key: TensorMeta, shape: Shape, dtype: DType) -> TensorMeta:
    if -1 in shape:
        raise InvalidArgumentError(f"shape {format_shape(shape)} has the negative dim -1")
    return TensorMeta((*key.shape[:-1], *shape), dtype)


def _for_each_key(Key: TensorMeta, **attrs: Any) -> Labels:
    return Labels(Key="... _", Out=(..., *[None] * len(attrs["shape"])))


class RandomSplit(Keyed, type="random_split"):
    """Splits a key into `num` independent keys, the rows of the result. Do not draw from a key after you split it."""

    num: DimAttr = Attr(2, ge=0)


@infer_shape(RandomSplit)
def infer_random_split(Key: TensorMeta, *, num: DimLike) -> TensorMeta:
    return _drawn(Key, (num, 2), Key.dtype)


@axis_rule(RandomSplit)
def random_split_labels(Key: TensorMeta, *, num: DimLike) -> Labels:
    return _for_each_key(Key, shape=(num, 2))


@composite(RandomSplit)
def random_split(Key: Operand, *, num: DimLike) -> Operand:
    return ops.stack(_words(Key, (num,)), -1)


class RandomFloats(Keyed):
    shape: ShapeAttr = Attr(())
    dtype: DTypeAttr = Attr("float64")


def infer_random_floats(Key: TensorMeta, *, shape: Shape, dtype: DType) -> TensorMeta:
    if dtype not in HALF + FLOATING:
        raise InvalidArgumentError(f"attr dtype must be floating, not {dtype}")
    return _drawn(Key, shape, dtype)


class RandomUniform(RandomFloats, type="random_uniform"):
    """Random values that are uniform in [0, 1)."""


@composite(RandomUniform)
def random_uniform(Key: Operand, *, shape: Shape, dtype: DType) -> Operand:
    high, low = _words(Key, shape)
    bits, digits = _joined(high, low) if dtype == "float64" else high ^ low, round(-math.log2(epsilon(dtype)))
    return ops.right_shift(bits, 8 * bits.dtype.itemsize - digits).astype(dtype) * epsilon(dtype)


class RandomNormal(RandomFloats, type="random_normal"):
    """Random values from the standard normal distribution. Every dtype gets the float64 values, rounded."""


@composite(RandomNormal)
def random_normal(Key: Operand, *, shape: Shape, dtype: DType) -> Operand:
    # Every step before `erfinv` is exact, and its argument is symmetric about 0 and never ±1.
    inside = (2 * ops.random_uniform(Key, shape) - 1) + np.finfo(float).eps
    return (math.sqrt(2) * ops.erfinv(inside)).astype(dtype)


def random_float_samples(draw: Draw) -> Samples:
    for dtype in HALF + FLOATING:
        yield {"Key": draw(2, 2), "shape": (3, 2), "dtype": dtype}


for _op in (RandomUniform, RandomNormal):
    infer_shape(_op)(infer_random_floats)
    axis_rule(_op)(_for_each_key)
    samples(_op)(random_float_samples)


class RandomIntegers(Keyed, type="random_integers"):
    """Random int64 values, uniform from `low` to `high - 1`."""

    shape: ShapeAttr = Attr()
    low: WholeAttr = Attr()
    high: WholeAttr = Attr()


@infer_shape(RandomIntegers)
def infer_random_integers(Key: TensorMeta, *, shape: Shape, low: DimLike, high: DimLike) -> TensorMeta:
    if bounds(high - low)[1] < 1:
        raise InvalidArgumentError(f"attr high must be above low, but they are {high} and {low}")
    return _drawn(Key, shape, np.dtype("int64"))


axis_rule(RandomIntegers)(_for_each_key)


@composite(RandomIntegers)
def random_integers(Key: Operand, *, shape: Shape, low: int, high: int) -> Operand:
    # The whole part of count times a random fraction, which has enough bits to keep any bias under 2**-32.
    count, words = high - low, _words(Key, shape)
    offsets = _whole_part(*words, count)
    if count > 2**32:
        fraction = _joined(*words) * np.uint64(count)
        carries = fraction + _whole_part(*_words(Key, shape, second_draw=True), count) < fraction
        offsets = offsets + carries.astype("uint64")
    return offsets.astype("int64") + low


def _whole_part(high: Operand, low: Operand, count: int) -> Operand:
    """`(high * 2**32 + low) * count // 2**64`, by products that fit in 64 bits."""
    high, low = high.astype("uint64"), low.astype("uint64")
    upper, lower = divmod(count, 2**32)
    first = high * lower + ops.right_shift(low * lower, 32)
    second = low * upper + (first & _LOW_WORD)
    return high * upper + ops.right_shift(first, 32) + ops.right_shift(second, 32)


@samples(RandomIntegers)
def random_integer_samples(draw: Draw) -> Samples:
    yield {"Key": draw(2), "shape": (3, 2), "low": -3, "high": 4}
    yield {"Key": draw(3, 2), "shape": (2,), "low": -(2**62), "high": 2**63 - 1}


class Dropout(OpMaker, type="dropout", linear_in=["X"]):
    """Each element becomes 0 with probability `rate`. The others are divided by `1 - rate`, which keeps the mean."""

    X = Input("*S", dtypes=DIFFERENTIABLE)
    Key = Input("2", dtypes=["uint32"], doc="From `random_key` or `random_split`.")
    Out = Output("*S")
    rate: float = Attr(ge=0, le=1)


@composite(Dropout)
def dropout(X: Operand, Key: Operand, *, rate: float) -> Operand:
    kept = (widened(X) / (1 - rate)).astype(X.dtype) if rate < 1 else X
    return ops.where(ops.random_uniform(Key, X.shape, "float32") < rate, 0, kept)


@samples(Dropout)
def dropout_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 4), "Key": draw(2, dtype="uint32"), "rate": 0.4}
