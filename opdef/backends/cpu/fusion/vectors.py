"""Vector: WIDTH floats while code is generated. Python arithmetic on it emits vector instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from opdef.backends.cpu.fusion.tape import WIDTH

Number: TypeAlias = "Vector | float"


class Mask:
    def __init__(self, model: Vector, value: Any) -> None:
        self._model, self._value = model, value

    def __and__(self, other: Mask) -> Mask:
        return Mask(self._model, self._model.builder.and_(self._value, other._value))

    def __or__(self, other: Mask) -> Mask:
        return Mask(self._model, self._model.builder.or_(self._value, other._value))

    def __xor__(self, other: Mask) -> Mask:
        return Mask(self._model, self._model.builder.xor(self._value, other._value))

    def choose(self, if_true: Number, if_false: Number) -> Vector:
        model = self._model
        return model.made_by("select", self._value, model.lifted(if_true), model.lifted(if_false))

    def patch(self, rare: Callable[[], Vector], usual: Vector) -> Vector:
        """`choose(rare(), usual)`, which skips the work of `rare` when no lane needs it."""
        builder, bits = usual.builder, ir.IntType(WIDTH)
        result = cgutils.alloca_once_value(builder, usual.value)
        with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(self._value, bits), bits(0)), likely=False):
            builder.store(self.choose(rare(), usual).value, result)
        return usual.made_by("load", result)


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Vector, Number], Vector]:
    def emit(self: Vector, other: Number) -> Vector:
        operands = [self.value, self.lifted(other)]
        return self.made_by(instruction, *(operands[::-1] if reflected else operands))

    return emit


def _comparison(symbol: str) -> Callable[[Vector, Number], Mask]:
    def emit(self: Vector, other: Number) -> Mask:
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return Mask(self, compare(symbol, self.value, self.lifted(other)))

    return emit


class Vector:
    """No operation has fast-math flags, so each rounds as NumPy's does."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.info = np.finfo("float32" if isinstance(value.type.element, ir.FloatType) else "float64")

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Vector:
        return self.made_by("fneg", self.value)

    def __abs__(self) -> Vector:
        return self.call("fabs")

    @property
    def is_single(self) -> bool:
        return self.info.bits == 32

    def lifted(self, number: Number) -> Any:
        if isinstance(number, Vector):
            return number.value
        return ir.Constant(self.value.type, [self.value.type.element(float(number))] * WIDTH)

    def made_by(self, instruction: str, *operands: Any) -> Vector:
        return Vector(self.builder, getattr(self.builder, instruction)(*operands))

    def call(self, intrinsic: str, *others: Number) -> Vector:
        """One of LLVM's elementwise intrinsics, with this as its first operand."""
        operands, kind = [self.value, *map(self.lifted, others)], self.value.type
        name = f"llvm.{intrinsic}.v{WIDTH}f{self.info.bits}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind] * len(operands)), name
        )
        return self.made_by("call", function, operands)

    def times_plus(self, factor: Number, addend: Number) -> Vector:
        """Rounded once where the CPU has such an instruction, and twice elsewhere."""
        return self.call("fmuladd", factor, addend)

    def polynomial(self, coefficients: Sequence[float]) -> Vector:
        """The coefficients begin with the constant. Even and odd powers run side by side, to halve the latency."""
        square, halves = self * self, []
        for half in (coefficients[::2], coefficients[1::2]):
            total: Number = half[-1]
            for coefficient in reversed(half[:-1]):
                total = square.times_plus(total, coefficient)
            halves.append(total)
        return self.times_plus(halves[1], halves[0])

    def at_most(self, limit: float) -> Vector:
        """NaN stays NaN."""
        return (self > limit).choose(limit, self)

    def at_least(self, limit: float) -> Vector:
        return (self < limit).choose(limit, self)

    def as_double(self) -> Vector:
        return self.made_by("fpext", self.value, ir.VectorType(ir.DoubleType(), WIDTH))

    def as_single(self) -> Vector:
        return self.made_by("fptrunc", self.value, ir.VectorType(ir.FloatType(), WIDTH))

    def power_of_two(self) -> Vector:
        """2 to this whole number, which must be the exponent of a normal float."""
        # Adding 2**nmant leaves a whole number in the lowest bits.
        carrier: float = 2**self.info.nmant + self.info.maxexp - 1
        return (self + carrier)._on_bits(("shl", self.info.nmant))

    def exponent_and_fraction(self) -> tuple[Vector, Vector]:
        """e and 1 <= m < 2 such that this positive normal number is m·2**e."""
        places, bias = self.info.nmant, self.info.maxexp - 1
        exponent = self._on_bits(("lshr", places), ("or_", (places + bias) << places)) - (2**places + bias)
        return exponent, self._on_bits(("and_", 2**places - 1), ("or_", bias << places))

    def _on_bits(self, *steps: tuple[str, int]) -> Vector:
        integers = ir.VectorType(ir.IntType(self.info.bits), WIDTH)
        bits = self.builder.bitcast(self.value, integers)
        for instruction, constant in steps:
            bits = getattr(self.builder, instruction)(bits, ir.Constant(integers, [int(constant)] * WIDTH))
        return self.made_by("bitcast", bits, self.value.type)
