"""Lanes: a Numba type that holds WIDTH numbers and computes on all of them at once.

A kernel is written as for one matrix, with ordinary operators, and runs on WIDTH matrices side by side.
Each operation becomes vector instructions by construction, so speed does not hang on whether LLVM manages
to vectorise a loop. The same source serves real and complex numbers of either precision. There are no
branches within lanes: compare to get a mask, then use `where`, or `any_lane` to skip work that none needs.

The functions here work only in compiled code.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Several registers' worth, so that independent instructions hide the latency of division and square roots.
WIDTH = 16
# A product and a sum may become one fused instruction. Nothing else of fast math is allowed.
_CONTRACT = ("contract",)


class Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")

    @property
    def is_complex(self) -> bool:
        return isinstance(self.element, types.Complex)

    @property
    def part(self) -> Any:
        """The type of a real or imaginary part."""
        return self.element.underlying_float if self.is_complex else self.element


MASK = Lanes(types.boolean)


def vector_type(part: Any) -> Any:
    scalar = {types.boolean: ir.IntType(1), types.float32: ir.FloatType(), types.float64: ir.DoubleType()}[part]
    return ir.VectorType(scalar, WIDTH)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = vector_type(lanes.part)
        super().__init__(manager, lanes, ir.LiteralStructType([vector, vector]) if lanes.is_complex else vector)


class Parts(NamedTuple):
    """An operand while code is generated: LLVM vectors, with no `imag` for a real number or a mask."""

    real: Any
    imag: Any = None


def splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))


def parts_of(builder: Any, lanes: Lanes, value: Any) -> Parts:
    return Parts(*(builder.extract_value(value, index) for index in (0, 1))) if lanes.is_complex else Parts(value)


def as_parts(context: Any, builder: Any, kind: Any, value: Any, beside: Lanes) -> Parts:
    """Lanes as they are, or a plain real number in every lane, in the precision of the lanes `beside` it."""
    if isinstance(kind, Lanes):
        return parts_of(builder, kind, value)
    return Parts(splat(builder, context.cast(builder, value, kind, beside.part)))


def value_of(builder: Any, lanes: Lanes, parts: Parts) -> Any:
    return cgutils.make_anonymous_struct(builder, [parts.real, _imag(parts)]) if lanes.is_complex else parts.real


def llvm_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Call one of LLVM's elementwise floating-point intrinsics."""
    vector = vectors[0].type
    suffix = "f32" if isinstance(vector.element, ir.FloatType) else "f64"
    signature = ir.FunctionType(vector, [vector] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}{suffix}"), vectors
    )


def _imag(parts: Parts) -> Any:
    return ir.Constant(parts.real.type, None) if parts.imag is None else parts.imag


def _widest(*operands: Any) -> Lanes | None:
    """The type of arithmetic on `operands`. Plain real numbers take the precision of the lanes beside them."""
    numeric = [operand for operand in operands if isinstance(operand, Lanes) and operand != MASK]
    if len({lanes.part for lanes in numeric}) != 1:
        return None
    return max(numeric, key=lambda lanes: lanes.is_complex)


def _real(*operands: Any) -> Lanes | None:
    widest = _widest(*operands)
    return None if widest is None else Lanes(widest.part)


def _real_only(*operands: Any) -> Lanes | None:
    widest = _widest(*operands)
    return None if widest is None or widest.is_complex else widest


def _complex(*operands: Any) -> Lanes | None:
    real = _real_only(*operands)
    return None if real is None else Lanes(types.complex64 if real.part == types.float32 else types.complex128)


def _comparison(*operands: Any) -> Lanes | None:
    return None if _real_only(*operands) is None else MASK


def _logic(*operands: Any) -> Lanes | None:
    return MASK if all(operand == MASK for operand in operands) else None


def _define(function: Any, result_type: Callable[..., Any], emit: Callable[..., Any], arity: int) -> None:
    """Give `function` a meaning for lanes: `emit(builder, *Parts)` returns the Parts of the result."""

    def infer(*operands: Any) -> Any:
        plain = all(isinstance(operand, Lanes | types.Float | types.Integer) for operand in operands)
        return result_type(*operands) if plain else None

    typers = {1: lambda a: infer(a), 2: lambda a, b: infer(a, b), 3: lambda a, b, c: infer(a, b, c)}
    type_callable(function)(lambda context: typers[arity])

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        widest = _widest(*signature.args)
        operands = [
            as_parts(context, builder, kind, value, widest or MASK)
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(builder, *operands)
        return value_of(builder, signature.return_type, result) if isinstance(result, Parts) else result

    for kinds in itertools.product([Lanes, types.Number], repeat=arity):
        if Lanes in kinds:
            lower_builtin(function, *kinds)(lower)


def primitive(result_type: Callable[..., Any] = _real_only) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function that generates code into one that compiled kernels can call."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        _define(emit, result_type, emit, emit.__code__.co_argcount - 1)
        return emit

    return define


def _add(builder: Any, a: Parts, b: Parts) -> Parts:
    both = a.imag is not None and b.imag is not None
    imag = builder.fadd(a.imag, b.imag, flags=_CONTRACT) if both else b.imag if a.imag is None else a.imag
    return Parts(builder.fadd(a.real, b.real, flags=_CONTRACT), imag)


def _negate(builder: Any, a: Parts) -> Parts:
    return Parts(*(builder.fneg(part) for part in a if part is not None))


def _multiply(builder: Any, a: Parts, b: Parts) -> Parts:
    def scaled(parts: Parts, factor: Any) -> Parts:
        return Parts(*(builder.fmul(part, factor, flags=_CONTRACT) for part in parts if part is not None))

    if a.imag is None or b.imag is None:
        return scaled(b, a.real) if a.imag is None else scaled(a, b.real)
    return _add(builder, scaled(a, b.real), scaled(Parts(builder.fneg(a.imag), a.real), b.imag))


def _subtract(builder: Any, a: Parts, b: Parts) -> Parts:
    return _add(builder, a, _negate(builder, b))


def _divide(builder: Any, a: Parts, b: Parts) -> Parts:
    return Parts(*(builder.fdiv(part, b.real) for part in a if part is not None))


def _by_real(dividend: Any, divisor: Any) -> Lanes | None:
    """Dividing by a complex number needs scaling that only the caller can judge, so it is not offered."""
    return None if isinstance(divisor, Lanes) and divisor.is_complex else _widest(dividend, divisor)


def _compare(symbol: str) -> Callable[..., Parts]:
    def emit(builder: Any, a: Parts, b: Parts) -> Parts:
        return Parts((builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a.real, b.real))

    return emit


_BINARY_OPERATORS: list[tuple[list[Any], Callable[..., Any], Callable[..., Parts]]] = [
    ([operator.add, operator.iadd], _widest, _add),
    ([operator.sub, operator.isub], _widest, _subtract),
    ([operator.mul, operator.imul], _widest, _multiply),
    ([operator.truediv, operator.itruediv], _by_real, _divide),
    ([operator.and_, operator.iand], _logic, lambda builder, a, b: Parts(builder.and_(a.real, b.real))),
    ([operator.or_, operator.ior], _logic, lambda builder, a, b: Parts(builder.or_(a.real, b.real))),
    ([operator.lt], _comparison, _compare("<")),
    ([operator.le], _comparison, _compare("<=")),
    ([operator.gt], _comparison, _compare(">")),
    ([operator.ge], _comparison, _compare(">=")),
    ([operator.eq], _comparison, _compare("==")),
    ([operator.ne], _comparison, _compare("!=")),
]
for _functions, _result_type, _emit in _BINARY_OPERATORS:
    for _function in _functions:
        _define(_function, _result_type, _emit, 2)
_define(operator.neg, _widest, _negate, 1)
_define(operator.invert, _logic, lambda builder, a: Parts(builder.not_(a.real)), 1)
_define(abs, _real_only, lambda builder, a: Parts(llvm_call(builder, "fabs", a.real)), 1)


@primitive(_real)
def real(builder: Any, a: Parts) -> Parts:
    return Parts(a.real)


@primitive(_real)
def imag(builder: Any, a: Parts) -> Parts:
    return Parts(_imag(a))


@primitive(_complex)
def make_complex(builder: Any, real: Parts, imag: Parts) -> Parts:
    return Parts(real.real, imag.real)


@primitive(_widest)
def conj(builder: Any, a: Parts) -> Parts:
    return a if a.imag is None else Parts(a.real, builder.fneg(a.imag))


@primitive(_real)
def abs2(builder: Any, a: Parts) -> Parts:
    """The squared magnitude."""
    squares = [_multiply(builder, Parts(part), Parts(part)) for part in a if part is not None]
    return squares[0] if a.imag is None else _add(builder, *squares)


@primitive(_real)
def abs1(builder: Any, a: Parts) -> Parts:
    """|real| + |imag|: a magnitude, within a factor of √2, that is not finite if a part is not."""
    sizes = [Parts(llvm_call(builder, "fabs", part)) for part in a if part is not None]
    return sizes[0] if a.imag is None else _add(builder, *sizes)


@primitive(_real)
def magnitude(builder: Any, a: Parts) -> Parts:
    """The absolute value of a number whose square is in range."""
    size: Parts = abs1(builder, a) if a.imag is None else Parts(llvm_call(builder, "sqrt", abs2(builder, a).real))
    return size


@primitive(_widest)
def unit(builder: Any, a: Parts) -> Parts:
    """The sign, or the phase, of a number whose square is in range and not zero."""
    if a.imag is None:
        return Parts(llvm_call(builder, "copysign", splat(builder, a.real.type.element(1.0)), a.real))
    return _divide(builder, a, magnitude(builder, a))


@primitive(_real)
def larger_part(builder: Any, a: Parts) -> Parts:
    """The larger of |real| and |imag|: a magnitude, within a factor of √2, that cannot overflow."""
    sizes = [Parts(llvm_call(builder, "fabs", part)) for part in a if part is not None]
    result: Parts = sizes[0] if a.imag is None else larger(builder, *sizes)
    return result


@primitive(_widest)
def like(builder: Any, model: Parts, value: Parts) -> Parts:
    """`value`, a number or real lanes, in the type of `model`."""
    return value


@primitive()
def sqrt(builder: Any, a: Parts) -> Parts:
    return Parts(llvm_call(builder, "sqrt", a.real))


@primitive()
def copysign(builder: Any, size: Parts, sign: Parts) -> Parts:
    return Parts(llvm_call(builder, "copysign", size.real, sign.real))


@primitive()
def larger(builder: Any, a: Parts, b: Parts) -> Parts:
    """The larger, or `b` if either is NaN."""
    return Parts(builder.select(builder.fcmp_ordered(">", a.real, b.real), a.real, b.real))


@primitive()
def smaller(builder: Any, a: Parts, b: Parts) -> Parts:
    """The smaller, or `b` if either is NaN."""
    return Parts(builder.select(builder.fcmp_ordered("<", a.real, b.real), a.real, b.real))


@primitive(lambda mask, *choices: _widest(*choices) if mask == MASK else None)
def where(builder: Any, mask: Parts, a: Parts, b: Parts) -> Parts:
    chosen = builder.select(mask.real, a.real, b.real)
    if a.imag is None and b.imag is None:
        return Parts(chosen)
    return Parts(chosen, builder.select(mask.real, _imag(a), _imag(b)))


@primitive(lambda mask: types.boolean if mask == MASK else None)
def any_lane(builder: Any, mask: Parts) -> Any:
    bits = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask.real, bits), bits(0))


@primitive(lambda lanes: lanes.part if _real_only(lanes) else None)
def sum_of_lanes(builder: Any, a: Parts) -> Any:
    total = a.real
    while (count := total.type.count // 2) > 0:
        halves = [ir.VectorType(ir.IntType(32), count)(list(range(at, at + count))) for at in (0, count)]
        total = builder.fadd(*(builder.shuffle_vector(total, total, half) for half in halves))
    return builder.extract_element(total, ir.IntType(32)(0))


@primitive(lambda mask: types.int64 if mask == MASK else None)
def marks(builder: Any, mask: Parts) -> Any:
    """One bit for each lane."""
    return builder.zext(builder.bitcast(mask.real, ir.IntType(WIDTH)), ir.IntType(64))


@primitive(lambda lanes: types.boolean if _widest(lanes) else None)
def is_complex(builder: Any, a: Parts) -> Any:
    """A constant, so that the branch which it rules out costs nothing at run time. Both must have valid types."""
    return ir.IntType(1)(a.imag is not None)


@primitive(_real)
def by_precision(builder: Any, model: Parts, single: Parts, double: Parts) -> Parts:
    """One of two constants, by the precision of `model`."""
    return single if isinstance(model.real.type.element, ir.FloatType) else double
