"""The exponents of floating-point lanes, read and written through their bits."""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir

from opdef.backends.cpu.simd.compiler import inlined
from opdef.backends.cpu.simd.lanes import WIDTH, Parts, by_precision, larger, llvm_call, primitive, smaller, splat


class _Format(NamedTuple):
    bits: int
    fraction_bits: int
    bias: int

    def integers(self, builder: Any, floats: Any) -> Any:
        return builder.bitcast(floats, ir.VectorType(ir.IntType(self.bits), WIDTH))

    def constant(self, builder: Any, value: int) -> Any:
        return splat(builder, ir.IntType(self.bits)(value))

    def offset(self, builder: Any, like: Any) -> Any:
        """Added to a whole number, this leaves that number plus the bias in the lowest bits."""
        return splat(builder, like.type.element(2.0**self.fraction_bits + self.bias))


def _format_of(vector: Any) -> _Format:
    return _Format(32, 23, 127) if isinstance(vector.type.element, ir.FloatType) else _Format(64, 52, 1023)


@primitive()
def power_of_two(builder: Any, exponent: Parts) -> Parts:
    """2 to a whole `exponent` in the range of normal numbers."""
    layout = _format_of(exponent.real)
    biased = layout.integers(builder, builder.fadd(exponent.real, layout.offset(builder, exponent.real)))
    return Parts(
        builder.bitcast(builder.shl(biased, layout.constant(builder, layout.fraction_bits)), exponent.real.type)
    )


@primitive()
def exponent_of(builder: Any, x: Parts) -> Parts:
    """floor(log2(|x|)) of a normal number. Zero and subnormals give one less than the lowest such value."""
    layout = _format_of(x.real)
    magnitude = layout.integers(builder, llvm_call(builder, "fabs", x.real))
    biased = builder.lshr(magnitude, layout.constant(builder, layout.fraction_bits))
    carrier = layout.constant(builder, (layout.fraction_bits + layout.bias) << layout.fraction_bits)
    shifted = builder.bitcast(builder.or_(biased, carrier), x.real.type)
    return Parts(builder.fsub(shifted, layout.offset(builder, x.real)))


@inlined
def scale_exponent(largest: Any) -> Any:
    """The power of two to divide by so that `largest` comes near 1; it and its negative are in range."""
    limit = by_precision(largest, 126, 1022)
    return smaller(larger(exponent_of(largest), -limit), limit)
