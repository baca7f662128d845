"""Calls: from generated code to subroutines and to addresses."""

from __future__ import annotations

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from opdef.backends.cpu.codegen.arrays import Array, Pointer, reserved
from opdef.backends.cpu.codegen.function import Function, Memory, current, writing
from opdef.backends.cpu.codegen.machine_code import machine_code
from opdef.backends.cpu.codegen.numbers import Complex
from opdef.backends.cpu.codegen.values import INDEX, Value, in_place, pure, type_of
from opdef.core.dtypes import DType

Emitter = TypeVar("Emitter", bound=Callable[..., Any])


def call(target: int | str, returns: DTypeLike | None, *arguments: Value | Pointer) -> Any:
    """Call the C function at an address. It may read and write whatever its pointers point into."""
    dtype = None if returns is None else np.dtype(returns)
    return _call(target, "void" if dtype is None else type_of(dtype), arguments, dtype or INDEX)


def _call(target: int | str, kind: str, arguments: Sequence[Value | Pointer], dtype: DType = INDEX) -> Any:
    function = current()
    values = [x.address() if isinstance(x, Pointer) else x for x in arguments]
    listed = (f"ptr {value.name}" if value is not x else str(x) for x, value in zip(arguments, values, strict=True))
    callee = target if isinstance(target, str) else f"inttoptr (i64 {int(target)} to ptr)"
    text = f"call {kind} {callee}({', '.join(listed)})"
    result = function.effect(text, values) if kind == "void" else in_place(text, dtype, 1, values)
    function.effects.append(result)
    for x in arguments:
        if isinstance(x, Pointer):
            x.memory.is_addressed = True
            x.memory.uses.append(result)
            function.stored.pop(x.memory, None)
    return result


def _mapped(item: Any, change: Callable[[Any], Any]) -> Any:
    """`item` with each value and pointer in it changed."""
    if isinstance(item, Value | Pointer):
        return change(item)
    if isinstance(item, Complex):
        return Complex(change(item.real), change(item.imag))
    if isinstance(item, Array):
        return Array(*(_mapped(field, change) for field in vars(item).values()))
    return type(item)(_mapped(part, change) for part in item) if type(item) in (tuple, list) else item


def _outline(item: Any, leaves: list[Value | Pointer], memories: dict[Memory, int]) -> object:
    """What the code for an argument depends on. The values and pointers that are passed at run time join `leaves`."""
    if isinstance(item, Value | Pointer):
        leaves.append(item)
        return (item.dtype, item.lanes) if isinstance(item, Value) else memories.setdefault(item.memory, len(memories))
    if isinstance(item, Complex | Array) or type(item) in (tuple, list):
        parts = (item.real, item.imag) if isinstance(item, Complex) else item
        fields = vars(item).values() if isinstance(item, Array) else parts
        return type(item), *(_outline(part, leaves, memories) for part in fields)
    return type(item), item


class _Subroutine:
    def __init__(self, emit: Callable[..., Any], arguments: tuple[Any, ...], lanes: int) -> None:
        function, declared = Function(lanes), []
        memories: dict[Memory, Memory] = {}

        def received(leaf: Value | Pointer) -> Value | Pointer:
            name = function.new_name()
            if isinstance(leaf, Value):
                declared.append(f"{type_of(leaf.dtype, leaf.lanes)} {name}")
                return Value(name, leaf.dtype, leaf.lanes)
            declared.append(f"ptr {name}")
            return Pointer(memories.setdefault(leaf.memory, Memory(name)), Value(name, INDEX))

        with writing(function):
            returned = emit(*_mapped(arguments, received))
            results: list[Any] = []
            _outline(returned, results, {})
            self.kind = f"{{{', '.join(type_of(x.dtype, x.lanes) for x in results)}}}" if results else "void"
            packed = Value("poison" if results else "", INDEX)
            for at, x in enumerate(results):
                packed = pure(f"insertvalue {self.kind} {packed.name}, {x}, {at}", INDEX, 1, (packed, x))
            function.effect(f"ret {self.kind} {packed.name}", [packed])
            self.returned = _mapped(returned, lambda x: Value("", x.dtype, x.lanes))
        source = function.finish(declared, self.kind)
        self.code, self.scratch_bytes = machine_code(source), source.scratch_bytes

    @property
    def address(self) -> int:
        return self.code.address


recent_subroutines: deque[_Subroutine] = deque(maxlen=256)
"""The latest calls keep their callees, which the next plan is likely to need too. All other code goes with its plan."""


def subroutine(emit: Emitter) -> Emitter:
    """Make a function's code be written and compiled once, and called wherever the function is.

    Values and arrays, also in tuples, are passed at run time. Each mix of other arguments, fixed shapes, dtypes and
    lanes has its own code. It may return values, but not arrays. It starts with loops not unrolled.
    """
    written: weakref.WeakValueDictionary[object, _Subroutine] = weakref.WeakValueDictionary()

    @functools.wraps(emit)
    def write_call(*arguments: Any) -> Any:
        function = current()
        leaves: list[Value | Pointer] = []
        key = function.lanes, _outline(arguments, leaves, {})
        callee = written.get(key) or written.setdefault(key, _Subroutine(emit, arguments, function.lanes))
        recent_subroutines.append(callee)
        if callee not in function.callees:
            function.callees.append(callee)
        scratch = reserved(callee.scratch_bytes)
        packed = _call(f"@callee{function.callees.index(callee)}", callee.kind, [scratch, *leaves])
        places: Iterator[int] = iter(range(len(callee.kind)))

        def unpacked(x: Value) -> Value:
            return pure(f"extractvalue {callee.kind} {packed.name}, {next(places)}", x.dtype, x.lanes, [packed])

        return _mapped(callee.returned, unpacked)

    return write_call  # type: ignore[return-value]
