"""Arrays in memory while code is generated. An element holds a number for each lane, side by side."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from opdef.backends.cpu.codegen.function import Instruction, Known, Memory, current
from opdef.backends.cpu.codegen.numbers import Complex, Number, cast
from opdef.backends.cpu.codegen.values import BOOL, INDEX, Value, in_place, joined, pure, shuffled, suffix, type_of
from opdef.core.dtypes import DType, real_dtype

Index: TypeAlias = Any
"""An int, or a `Value` that is the same in all lanes. It is not checked."""
_BYTE = np.dtype("uint8")


class Run(NamedTuple):
    """In the place of an index: so many neighbours along a dim, which come side by side in the lanes."""

    start: Index
    lanes: int


class Pointer(NamedTuple):
    """A part of the address that is known at run time, and a part that is known now."""

    memory: Memory
    base: Value
    offset: int = 0

    @classmethod
    def into(cls, memory: Memory) -> Pointer:
        return cls(memory, Value(memory.name, INDEX, operands=[memory]))

    def moved(self, by: Index) -> Pointer:
        if type(by) is int:
            return Pointer(self.memory, self.base, self.offset + by) if by else self
        if not isinstance(by, Value) or by.number is not None:
            return Pointer(self.memory, self.base, self.offset + int(by.number if isinstance(by, Value) else by))
        self.memory.is_addressed = True
        return Pointer(self.memory, _advanced(self.base, by), self.offset)

    def address(self) -> Value:
        return _advanced(self.base, self.offset) if self.offset else self.base

    def load(self, dtype: DType, lanes: int = 1, stride: Index | None = None) -> Value:
        """`stride` is the bytes from lane to lane, if they are not those of one element."""
        each = lanes if stride is None else 1
        known = self.memory.settled or current().stored.setdefault(self.memory, Known(self.base, each, {}))
        values = known.values if known.base is self.base and known.lanes == each else {}
        if values and not isinstance(stride, Value):
            found = [values.get(self.offset + lane * (stride or 0)) for lane in range(lanes // each)]
            if all(pair and pair[0].dtype == dtype and (not pair[0].block or pair[0].block.is_open) for pair in found):
                return _assembled(found)  # type: ignore[arg-type]
        if stride is not None:
            values = {}
        stored = _stored_as(dtype)
        value: Value = (
            self._load(stored, lanes) if stride is None else self._load_apart(stored, lanes, stride)
        ).astype(dtype)
        values[self.offset] = value, None
        return value

    def _load(self, dtype: DType, lanes: int) -> Value:
        address = self.address()
        value = in_place(f"load {type_of(dtype, lanes)}, ptr {address.name}, align 1", dtype, lanes, [address])
        self.memory.uses.append(value)
        return value

    def _load_apart(self, dtype: DType, lanes: int, stride: Index) -> Value:
        step = None if isinstance(stride, Value) else stride / dtype.itemsize
        if lanes == 1 or step == 0:
            return self._load(dtype, 1)
        if step not in (1, 2, -1):
            return joined([self.moved(lane * stride)._load(dtype, 1) for lane in range(lanes)])
        places = np.arange(lanes) * int(step)
        span = self.moved(places.min() * dtype.itemsize)._load(dtype, int(np.ptp(places)) + 1)
        return span if step == 1 else shuffled(span, span, list(places - places.min()))

    def store(self, value: Value, lanes: int = 1, stride: Index | None = None) -> None:
        function, stored, each = current(), value.astype(_stored_as(value.dtype)), lanes if stride is None else 1
        known = function.stored.get(self.memory)
        if stride is None or (not isinstance(stride, Value) and stride == stored.dtype.itemsize):
            self._store(stored.spread(lanes))
        else:
            for lane in range(lanes):
                self.moved(lane * stride)._store(shuffled(stored, stored, [lane]) if stored.lanes > 1 else stored)
        if not isinstance(stride, Value):
            is_alike = known is not None and known.base is self.base and known.lanes == each
            values = known.values if known and is_alike else {}
            for lane in range(lanes // each):
                values[self.offset + lane * (stride or 0)] = (
                    value,
                    lane if stride is not None and value.lanes > 1 else None,
                )
            function.stored[self.memory] = Known(self.base, each, values)

    def load_where(self, mask: Value, dtype: DType) -> Value:
        """Neighbours in memory, with zeros in the lanes that the mask leaves out. Those are not read."""
        kind, address = type_of(dtype, mask.lanes), self.address()
        name = f"@llvm.masked.load.{suffix(dtype, mask.lanes)}.p0"
        current().declarations[f"declare {kind} {name}(ptr, i32, {type_of(BOOL, mask.lanes)}, {kind})"] = None
        text = f"call {kind} {name}(ptr {address.name}, i32 1, {mask}, {kind} zeroinitializer)"
        self.memory.uses.append(in_place(text, dtype, mask.lanes, [address, mask]))
        return self.memory.uses[-1]  # type: ignore[return-value]

    def store_where(self, mask: Value, value: Value) -> None:
        kind, address = type_of(value.dtype, mask.lanes), self.address()
        name = f"@llvm.masked.store.{suffix(value.dtype, mask.lanes)}.p0"
        current().declarations[f"declare void {name}({kind}, ptr, i32, {type_of(BOOL, mask.lanes)})"] = None
        self.written_by(f"call void {name}({value}, ptr {address.name}, i32 1, {mask})", [value, address, mask])

    def prefetch(self) -> None:
        """Ask for this memory ahead of its use. The address need not be valid."""
        function, address = current(), self.address()
        function.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        function.effect(f"call void @llvm.prefetch.p0(ptr {address.name}, i32 0, i32 2, i32 1)", [address])

    def _store(self, value: Value) -> None:
        address = self.address()
        self.written_by(f"store {value}, ptr {address.name}, align 1", [value, address])

    def written_by(self, text: str, operands: Sequence[Instruction]) -> None:
        """Write an instruction whose only effect is on this memory."""
        function, memory = current(), self.memory
        assert not memory.settled
        memory.uses.append(function.effect(text, operands, None if memory.size is None else memory))
        function.stored.pop(memory, None)

    def array(self, shape: Sequence[Index], dtype: DTypeLike, strides: Any = None, lanes: int = 1) -> Array:
        """Strides are in bytes. By default the elements follow each other."""
        dtype = np.dtype(dtype)
        if strides is None:
            strides = dense_strides(shape, dtype.itemsize * lanes)
        return Array(self, tuple(shape), tuple(strides), dtype, lanes, dtype.itemsize * lanes // 2)


def _assembled(parts: Sequence[tuple[Value, int | None]]) -> Value:
    """From values that are each taken whole, or one lane of them."""
    first, places = parts[0][0], [lane for _, lane in parts]
    if all(value is first for value, _ in parts):
        if places[0] is None or places == list(range(first.lanes)):
            return first
        return shuffled(first, first, places)  # type: ignore[arg-type]
    return joined([value if lane is None else shuffled(value, value, [lane]) for value, lane in parts])


def _stored_as(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


def _advanced(base: Value, by: Index) -> Value:
    operands = [base, by] if isinstance(by, Value) else [base]
    return pure(f"getelementptr i8, ptr {base.name}, i64 {getattr(by, 'name', by)}", INDEX, 1, operands)


def reserved(size: int) -> Pointer:
    """Local memory of so many bytes. It lasts until the enclosing loop or branch ends, and holds nothing at first."""
    function = current()
    function.locals.append(Memory(function.new_name(), size, function.block))
    return Pointer.into(function.locals[-1])


@dataclasses.dataclass(eq=False)
class Array:
    """Indexing gives a number, or a view if dims remain. A slice may start at run time, if it has no step."""

    pointer: Pointer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    dtype: DType
    lanes: int
    imaginary_offset: Index
    lane_stride: Index | None = None
    """The bytes from lane to lane, where the lanes are a dim of an ordinary array."""

    def but(self, **changes: Any) -> Array:
        return Array(**vars(self) | changes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Array:
        return self.transpose(range(self.ndim)[::-1])

    @property
    def real(self) -> Array:
        return self.but(dtype=real_dtype(self.dtype))

    @property
    def imag(self) -> Array:
        """Of a complex array only."""
        assert self.dtype.kind == "c"
        return self.real.but(pointer=self.pointer.moved(self.imaginary_offset))

    def __len__(self) -> int:
        return int(self.shape[0])

    def transpose(self, axes: Sequence[int]) -> Array:
        return self.but(shape=tuple(self.shape[k] for k in axes), strides=tuple(self.strides[k] for k in axes))

    def view(self, index: Any) -> Array:
        """As indexing, but a single element stays an array."""
        items = index if type(index) is tuple else (index,)
        if not items:
            return self
        pointer, shape, strides, lanes, lane_stride = self.pointer, [], [], self.lanes, self.lane_stride
        dims = zip(self.shape, self.strides, strict=True)
        for item in items:
            size, stride = (1, 0) if item is None else next(dims)
            if item is None or isinstance(item, slice):
                item, size, step = _sliced(item or slice(None), size)
                shape.append(size)
                strides.append(stride * step)
            elif isinstance(item, Run):
                assert lanes == 1
                item, lanes, lane_stride = item.start, item.lanes, stride
            elif not isinstance(item, Value) and not isinstance(size, Value):
                item = range(size)[item]
            pointer = pointer.moved(item * stride)
        for size, stride in dims:
            shape.append(size)
            strides.append(stride)
        return Array(pointer, tuple(shape), tuple(strides), self.dtype, lanes, self.imaginary_offset, lane_stride)

    def __getitem__(self, index: Any) -> Any:
        part = self.view(index)
        if part.shape:
            return part
        if self.dtype.kind != "c":
            return part.pointer.load(self.dtype, part.lanes, part.lane_stride)
        pointers = part.pointer, part.pointer.moved(self.imaginary_offset)
        return Complex(*(pointer.load(real_dtype(self.dtype), part.lanes, part.lane_stride) for pointer in pointers))

    def __setitem__(self, index: Any, number: Number) -> None:
        """Of one element. It is cast to the array's dtype, though never from complex to real."""
        part = self.view(index)
        if part.shape or (isinstance(number, Complex) and self.dtype.kind != "c"):
            raise TypeError(f"cannot store {number!r} in {self.dtype}{list(part.shape)}; `assign` fills an array")
        number = cast(number, self.dtype)
        part.pointer.store(number.real, part.lanes, part.lane_stride)
        if self.dtype.kind == "c":
            part.pointer.moved(self.imaginary_offset).store(number.imag, part.lanes, part.lane_stride)

    def settle(self) -> Array:
        """Say that nothing more is stored in its memory, so that what was is still known after loops and branches."""
        memory = self.pointer.memory
        memory.settled = memory.settled or current().stored.pop(memory, Known(None, 0, {}))
        return self


def _sliced(part: slice, size: Index) -> tuple[Index, Index, int]:
    """The first index, the count and the step."""
    if any(isinstance(bound, Value) for bound in (part.start, part.stop, size)):
        assert part.step is None
        start = 0 if part.start is None else part.start
        return start, (size if part.stop is None else part.stop) - start, 1
    chosen = range(size)[part]
    return chosen.start, len(chosen), chosen.step


def empty(shape: Sequence[int], dtype: DTypeLike, lanes: int | None = None) -> Array:
    """A local array, by default with the lanes of the code around it. One with fixed indices only costs nothing."""
    dtype, lanes = np.dtype(dtype), lanes or current().lanes
    return reserved(math.prod(shape) * dtype.itemsize * lanes).array(shape, dtype, lanes=lanes)


class Variable:
    """A number that a loop or a branch may change: `total.value += x`. Give `lanes=1` for an index."""

    def __init__(self, initial: Number, dtype: DTypeLike | None = None, lanes: int | None = None) -> None:
        self._cell = empty((), dtype or getattr(initial, "dtype", type(initial)), lanes)
        self.value = initial

    @property
    def value(self) -> Number:
        return self._cell[()]

    @value.setter
    def value(self, number: Number) -> None:
        self._cell[()] = number


def dense_strides(shape: Sequence[Any], item_bytes: int) -> list[Any]:
    return [math.prod(shape[axis + 1 :]) * item_bytes for axis in range(len(shape))]
