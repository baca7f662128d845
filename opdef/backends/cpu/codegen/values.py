"""Numbers while code is generated. A `Value` is one number, or one for each lane, and the two kinds mix freely.

Constants are folded, and an operation that repeats an earlier one gives the earlier result.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef.backends.cpu.codegen.function import Block, Instruction, current
from opdef.core.dtypes import DType

BOOL, INDEX, SINGLE, DOUBLE = (np.dtype(name) for name in ("bool", "int64", "float32", "float64"))
_NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


@functools.cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    one = {BOOL: "i1", SINGLE: "float", DOUBLE: "double"}.get(dtype, f"i{8 * dtype.itemsize}")
    return one if lanes == 1 else f"<{lanes} x {one}>"


def _binary(name: str, reflected: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if type(other) is not Value and not isinstance(other, _NUMBERS):
            return NotImplemented
        return _apply(name, *(alike(other, self) if reflected else alike(self, other)))

    return method


class Value(Instruction):
    """A bool, an integer or a real number. `number` is what it holds, if that is known while code is written."""

    __slots__ = ("dtype", "lanes", "name", "number")

    def __init__(
        self,
        name: str,
        dtype: DType,
        lanes: int = 1,
        block: Block | None = None,
        text: str = "",
        operands: Sequence[Instruction] = (),
    ) -> None:
        self.text, self.operands, self.block, self.is_live = text, operands, block, False
        self.name, self.dtype, self.lanes = name, dtype, lanes
        self.number: Any = None

    __add__, __radd__, __sub__, __rsub__ = _binary("add"), _binary("add", True), _binary("sub"), _binary("sub", True)
    __mul__, __rmul__, __truediv__ = _binary("mul"), _binary("mul", True), _binary("truediv")
    __rtruediv__, __floordiv__, __mod__ = _binary("truediv", True), _binary("floordiv"), _binary("mod")
    __and__ = __rand__ = _binary("and_")
    __or__ = __ror__ = _binary("or_")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rshift__ = _binary("lshift"), _binary("rshift")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __hash__ = Instruction.__hash__

    def __neg__(self) -> Any:
        if self.dtype.kind != "f":
            return 0 - self
        if self.number is not None:
            return constant(-self.number, self.dtype)
        return pure(f"fneg {self}", self.dtype, self.lanes, (self,))

    def __invert__(self) -> Any:
        return self ^ constant(~self.dtype.type(0), self.dtype)

    def __abs__(self) -> Any:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self) if self.number is None else constant(abs(self.number), self.dtype)
        return select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def __bool__(self) -> bool:
        if self.number is None:
            raise TypeError("this value is known only at run time; use `where`, `when` or `leave_if`")
        return bool(self.number)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.name}"

    @property
    def real(self) -> Value:
        return self

    @property
    def imag(self) -> Value:
        return constant(0, self.dtype)

    def conjugate(self) -> Value:
        return self

    def astype(self, dtype: DTypeLike) -> Any:
        """As NumPy's for real dtypes, except that a float beyond an integer's range gives the nearest end."""
        if dtype is self.dtype:
            return self
        new, old = np.dtype(dtype), self.dtype
        if new == old:
            return self
        if new == BOOL:
            return self != constant(0, old)
        if self.number is not None and (new.kind == "f" or old.kind != "f"):
            with np.errstate(all="ignore"):
                return constant(self.number.astype(new), new)
        signed, target = "s" if (new if old.kind == "f" else old).kind == "i" else "u", type_of(new, self.lanes)
        if old.kind == "f" and new.kind != "f":
            return called(f"llvm.fpto{signed}i.sat.{suffix(new, self.lanes)}.{suffix(old, self.lanes)}", new, [self])
        if old.kind == "f":
            verb = "fpext" if new == DOUBLE else "fptrunc"
        elif new.kind == "f":
            verb = f"{signed}itofp"
        elif old == BOOL or new.itemsize > old.itemsize:
            verb = "sext" if signed == "s" else "zext"
        else:
            verb = "trunc" if new.itemsize < old.itemsize else "bitcast"
        return pure(f"{verb} {self} to {target}", new, self.lanes, (self,))

    def view(self, dtype: DTypeLike) -> Any:
        """The same bits as another dtype of the same size."""
        new = np.dtype(dtype)
        if self.number is not None:
            return constant(self.number.view(new), new)
        return pure(f"bitcast {self} to {type_of(new, self.lanes)}", new, self.lanes, (self,))

    def spread(self, lanes: int) -> Value:
        """In each of so many lanes."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise ValueError(f"a value of {self.lanes} lanes is used where there are {lanes}")
        if self.number is not None:
            wide = Value(f"splat ({self})", self.dtype, lanes)
            wide.number = self.number
            return wide
        kind = type_of(self.dtype, lanes)
        first = pure(f"insertelement {kind} poison, {self}, i64 0", self.dtype, lanes, (self,))
        return pure(
            f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer", self.dtype, lanes, [first]
        )


def constant(number: Any, dtype: DTypeLike = DOUBLE) -> Value:
    # Zeros of either sign are equal as keys.
    is_key = type(number) in (int, bool) or (type(number) is float and number != 0)
    return _known_constant(number, dtype) if is_key else _new_constant(number, dtype)


def _new_constant(number: Any, dtype: Any) -> Value:
    dtype = np.dtype(dtype)
    if dtype == SINGLE:
        with np.errstate(over="ignore"):
            number = np.float32(number)
    number = dtype.type(number)
    name = f"0x{struct.pack('>d', number).hex()}" if dtype.kind == "f" else str(int(number))
    value = Value(name, dtype)
    value.number = number
    return value


_known_constant: Callable[[Any, Any], Value] = functools.lru_cache(4096)(_new_constant)


def pure(text: str, dtype: DType, lanes: int, operands: Sequence[Instruction]) -> Value:
    """The result of an instruction that has no effect, and is safe to run early."""
    function = current()
    value: Value | None = function.computed.get(text)
    if value is None or not value.block.is_open:  # type: ignore[union-attr]
        name, home = function.new_name(), function.home_of(operands)
        value = function.computed[text] = Value(name, dtype, lanes, home, f"{name} = {text}", operands)
        home.items.append(value)
    return value


def in_place(text: str, dtype: DType, lanes: int, operands: Sequence[Instruction]) -> Value:
    """The result of an instruction that must stay where it is, as a load must."""
    function = current()
    function.home_of(operands)
    name = function.new_name()
    value = Value(name, dtype, lanes, function.block, f"{name} = {text}", operands)
    function.block.items.append(value)
    return value


def alike(*numbers: Any) -> list[Value]:
    """Values of one dtype. A Python number takes that of the others, as in NumPy."""
    if len(numbers) == 2 and type(first := numbers[0]) is Value:
        if type(second := numbers[1]) is Value and first.dtype is second.dtype:
            return [first, second]
        if type(second) is int and first.dtype is INDEX:
            return [first, constant(second, INDEX)]
    dtype = next((x.dtype for x in numbers if type(x) is Value), None)
    if dtype is not None and dtype.kind == "f" and all(type(x) is not Value or x.dtype == dtype for x in numbers):
        return [x if type(x) is Value else constant(x, dtype) for x in numbers]
    dtype = np.result_type(*[x.dtype if type(x) is Value else getattr(x, "item", lambda x=x: x)() for x in numbers])
    return [x.astype(dtype) if type(x) is Value else constant(x, dtype) for x in numbers]


def abreast(values: Sequence[Value]) -> list[Value]:
    lanes = max([x.lanes for x in values])
    return [x if x.lanes == lanes else x.spread(lanes) for x in values]


# For floats, signed integers, and unsigned ones. Integer division is for indices: it rounds towards zero.
_VERBS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "floordiv": ("", "sdiv", "udiv"),
    "mod": ("", "srem", "urem"),
    "and_": ("", "and", "and"),
    "or_": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: (f"fcmp o{name}", f"icmp s{name}", f"icmp u{name}") for name in ("lt", "le", "gt", "ge")},
}
_COMMUTING = frozenset(["add", "mul", "and_", "or_", "xor", "eq", "ne"])


def _apply(name: str, x: Value, y: Value) -> Value:
    kind = x.dtype.kind
    verb = _VERBS[name][0 if kind == "f" else 1 if kind == "i" else 2]
    if not verb:
        raise TypeError(f"{name} is not defined on {x.dtype}")
    dtype = BOOL if "cmp" in verb else x.dtype
    if x.number is not None and y.number is not None:
        with np.errstate(all="ignore"):
            return constant(getattr(operator, name)(x.number, y.number), dtype)
    if name in _COMMUTING and y.number is None and (x.number is not None or x.name > y.name):
        x, y = y, x
    is_exact = current().is_exact
    if y.number is not None and (simpler := _simplified(name, x, y, is_exact)) is not None:
        return simpler
    if not is_exact and kind == "f" and name in ("add", "sub", "mul"):
        verb += " contract"
    if x.lanes != y.lanes:
        x, y = abreast([x, y])
    return pure(f"{verb} {x}, {y.name}", dtype, x.lanes, (x, y))


def _simplified(name: str, x: Value, y: Value, is_exact: bool) -> Value | None:
    """For a constant `y`. Adding zero would change the sign of a zero, and a product with zero may be NaN."""
    is_float, number = x.dtype.kind == "f", y.number
    if number == 0:
        if name in ("add", "sub") and is_float:
            return x if not is_exact or np.signbit(number) == (name == "add") else None
        if name in ("add", "sub", "or_", "xor", "lshift", "rshift"):
            return x
        return y if name in ("mul", "and_") and not is_float else None
    if number == 1:
        if x.dtype == BOOL:
            return x if name == "and_" else y if name == "or_" else None
        return x if name in ("mul", "truediv", "floordiv") else None
    if name == "truediv" and abs(np.frexp(number)[0]) == 0.5 and 2.0**-100 < abs(number) < 2.0**100:
        return _apply("mul", x, constant(1 / number, x.dtype))
    return None


def select(condition: Any, if_true: Any, if_false: Any) -> Value:
    x, y = alike(if_true, if_false)
    if not isinstance(condition, Value) or condition.number is not None:
        return x if condition else y
    if x.name == y.name:
        return x
    condition = condition.astype(BOOL)
    x, y = abreast([x, y, condition])[:2]
    return pure(f"select {condition}, {x}, {y}", x.dtype, x.lanes, (condition, x, y))


@functools.cache
def suffix(dtype: DType, lanes: int) -> str:
    one = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
    return one if lanes == 1 else f"v{lanes}{one}"


def called(symbol: str, dtype: DType, arguments: Sequence[Value], lanes: int | None = None) -> Value:
    """The result of a pure function of LLVM or of the C library."""
    lanes = lanes or arguments[0].lanes
    kind, kinds = type_of(dtype, lanes), ", ".join(type_of(x.dtype, x.lanes) for x in arguments)
    current().declarations[f"declare {kind} @{symbol}({kinds}) nounwind"] = None
    return pure(f"call {kind} @{symbol}({', '.join(map(str, arguments))})", dtype, lanes, arguments)


def intrinsic(name: str, *numbers: Any) -> Value:
    """One of LLVM's elementwise intrinsics."""
    values = abreast(alike(*numbers))
    return called(f"llvm.{name}.{suffix(values[0].dtype, values[0].lanes)}", values[0].dtype, values)


def any_lane(mask: Any) -> Value:
    """One bool for all the lanes."""
    if not isinstance(mask, Value):
        return constant(mask, BOOL)
    return mask if mask.lanes == 1 else called(f"llvm.vector.reduce.or.{suffix(BOOL, mask.lanes)}", BOOL, [mask], 1)


def lane_numbers(lanes: int) -> Value:
    return Value(f"<{', '.join(f'i64 {k}' for k in range(lanes))}>", INDEX, lanes) if lanes > 1 else constant(0, INDEX)


def shuffled(x: Value, y: Value, places: Sequence[int]) -> Value:
    """Some of the lanes of `x`, and of `y`, which are counted after them."""
    if len(places) == 1:
        source = (x, y)[places[0] // x.lanes]
        return pure(f"extractelement {source}, i64 {places[0] % x.lanes}", x.dtype, 1, (source,))
    mask = f"<{len(places)} x i32> <{', '.join(f'i32 {int(place)}' for place in places)}>"
    return pure(f"shufflevector {x}, {y}, {mask}", x.dtype, len(places), (x, y))


def joined(parts: Sequence[Value]) -> Value:
    """The lanes of all, one after another. They are single numbers, or a power of two of equal vectors."""
    if parts[0].lanes == 1 and len(parts) > 1:
        whole = Value("poison", parts[0].dtype, len(parts))
        for lane, x in enumerate(parts):
            whole = pure(f"insertelement {whole}, {x}, i64 {lane}", x.dtype, len(parts), (whole, x))
        return whole
    while len(parts) > 1:
        parts = [shuffled(x, y, range(2 * x.lanes)) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def across_lanes(x: Value, combine: Callable[[Value, Value], Value] = operator.add) -> Value:
    """One number from those of all the lanes, by halves."""
    if x.lanes == 1:
        return x
    half = x.lanes // 2
    rest = across_lanes(combine(shuffled(x, x, range(half)), shuffled(x, x, range(half, 2 * half))), combine)
    return combine(rest, shuffled(x, x, [2 * half])) if x.lanes % 2 else rest
