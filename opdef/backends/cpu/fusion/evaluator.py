"""Runs a tape over a range of flat positions, one block at a time, so that its registers stay in the L1 cache.

Arrays come as addresses, each with a layout: a row of (rank, period, size and stride of each dim), innermost first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opdef.backends.cpu.fusion.recipes import OPCODES
from opdef.backends.cpu.fusion.tape import LOAD, LOAD_BOOL, STORE, STORE_BOOL, WIDTH
from opdef.backends.cpu.fusion.vectors import Mask, Vector
from opdef.backends.cpu.simd.compiler import compiled
from opdef.core.dtypes import DType

_CACHE_LINE = 64
# Shorter runs are done sooner than a vector loop is set up.
_LONG_RUN = 12
_helper = functools.partial(numba.njit, error_model="numpy", forceinline=True)


@intrinsic
def _pointer(typing_context: Any, address: Any, model: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(model)(types.int64, model), generate


@intrinsic
def _copy_bytes(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), generate


@intrinsic
def _compute(typing_context: Any, model: Any, opcode: Any, vectors: Any, target: Any, sources: Any, steps: Any) -> Any:
    """A switch with one loop over `vectors` for each recipe. A source moves on by its step, in bytes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero, code, count, destination = values[:4]
        operands = list(zip(*(cgutils.unpack_tuple(builder, value) for value in values[4:]), strict=True))
        pointer = ir.VectorType(zero.type, WIDTH).as_pointer()
        end = builder.append_basic_block()
        switch = builder.switch(code, end)
        for recipe, number in OPCODES.items():
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(number, builder.block)
            with cgutils.for_range(builder, count) as loop:
                places = [builder.add(start, builder.mul(loop.index, step)) for start, step in operands[: recipe.arity]]
                result = recipe.emit(
                    *(Vector(builder, builder.load(builder.inttoptr(place, pointer), align=1)) for place in places)
                )
                vector = result.choose(1, 0) if isinstance(result, Mask) else result
                builder.store(vector.value, builder.gep(builder.inttoptr(destination, pointer), [loop.index]), align=1)
            builder.branch(end)
        builder.position_at_end(end)
        return context.get_dummy_value()

    return types.none(model, opcode, vectors, target, sources, steps), generate


@_helper()
def _row(table: Any, number: int) -> Any:
    return _pointer(np.int64(table.ctypes.data) + number * table.strides[0], np.int64(0))


@_helper()
def _seek(layout: Any, position: int, index: Any) -> Any:
    """The offset in bytes of the run that holds a flat position. `index` is set to that position."""
    offset = 0
    for dim in range(layout[0]):
        position, index[dim] = divmod(position, layout[2 + 2 * dim])
        offset += index[dim] * layout[3 + 2 * dim]
    return offset - index[0] * layout[3]


@_helper()
def _next_run(layout: Any, offset: int, index: Any) -> Any:
    for dim in range(1, layout[0]):
        index[dim] += 1
        offset += layout[3 + 2 * dim]
        if index[dim] < layout[2 + 2 * dim]:
            break
        offset -= index[dim] * layout[3 + 2 * dim]
        index[dim] = 0
    return offset


@_helper()
def _gather(target: Any, address: int, model: Any, layout: Any, position: int, count: int, index: Any) -> None:
    offset = _seek(layout, position, index)
    done, skipped, length, stride = 0, index[0], layout[2], layout[3]
    while done < count:
        run, start = min(length - skipped, count - done), address + offset + skipped * stride
        source = _pointer(start, model)
        if run >= _LONG_RUN and stride == 0:
            value = source[0]
            for i in range(run):
                target[done + i] = value
        elif run >= _LONG_RUN and stride == 1:
            # Bools side by side, which this loop reads as vectors.
            for i in range(run):
                target[done + i] = source[i]
        else:
            for i in range(run):
                target[done + i] = _pointer(start + i * stride, model)[0]
        done, skipped = done + run, 0
        offset = _next_run(layout, offset, index)


@_helper()
def _load(own: int, address: int, zero: Any, size: int, layout: Any, position: int, count: int, index: Any) -> None:
    if layout[3] == size and layout[2] >= _LONG_RUN:
        offset = _seek(layout, position, index)
        done, skipped = 0, index[0]
        while done < count:
            run = min(layout[2] - skipped, count - done)
            _copy_bytes(own + done * size, address + offset + skipped * size, run * size)
            done, skipped = done + run, 0
            offset = _next_run(layout, offset, index)
        return
    done = min(layout[1], count)
    _gather(_pointer(own, zero), address, zero, layout, position, done, index)
    # What repeats along the leading dims is gathered once, and then doubled.
    while done < count:
        _copy_bytes(own + done * size, own, min(done, count - done) * size)
        done *= 2


@_helper(fastmath={"reassoc"})
def _add_up(source: Any, address: int, layout: Any, position: int, count: int, index: Any) -> None:
    """The reverse of `_gather`, into float64 totals whose stride is 0 along the dims that are summed."""
    offset = _seek(layout, position, index)
    done, skipped, length, stride = 0, index[0], layout[2], layout[3]
    while done < count:
        run = min(length - skipped, count - done)
        totals = _pointer(address + offset + skipped * stride, 0.0)
        if stride == 0:
            total = 0.0
            for i in range(run):
                total += source[done + i]
            totals[0] += total
        else:
            for i in range(run):
                totals[i] += source[done + i]
        done, skipped = done + run, 0
        offset = _next_run(layout, offset, index)


def evaluate(
    zero: Any, size: int, tape: Any, registers: int, block: int, layouts: Any, addresses: Any, start: int, stop: int
) -> None:
    """`zero` has the float type, and `size` is its width in bytes."""
    # The spare line keeps registers from all falling into the same cache sets.
    spacing, vector_bytes = block * size + _CACHE_LINE, WIDTH * size
    storage = np.zeros((registers * spacing + _CACHE_LINE) // 8, np.int64)
    base = (np.int64(storage.ctypes.data) + _CACHE_LINE - 1) // _CACHE_LINE * _CACHE_LINE
    places, steps = np.zeros(registers, np.int64), np.zeros(registers, np.int64)
    # Helpers get pointers, since Numba would count references to an array for every run.
    counters = np.zeros(layouts.shape[1], np.int64)
    index = _pointer(np.int64(counters.ctypes.data), np.int64(0))
    for position in range(start, stop, block):
        count = min(block, stop - position)
        for row in range(len(tape)):
            opcode, register, a, b, c = tape[row, 0], tape[row, 1], tape[row, 2], tape[row, 3], tape[row, 4]
            own = base + register * spacing
            if opcode >= 0:
                sources, moves = (places[a], places[b], places[c]), (steps[a], steps[b], steps[c])
                _compute(zero, opcode, (count + WIDTH - 1) // WIDTH, own, sources, moves)
                places[register], steps[register] = own, vector_bytes
            elif opcode == LOAD:
                places[register], steps[register] = own, vector_bytes
                if layouts[a, 1] == 1:
                    steps[register], value = 0, _pointer(addresses[a], zero)[0]
                    for i in range(WIDTH):
                        _pointer(own, zero)[i] = value
                elif layouts[a, 0] == 1 and layouts[a, 3] == size and count % WIDTH == 0:
                    places[register] = addresses[a] + position * size
                else:
                    _load(own, addresses[a], zero, size, _row(layouts, a), position, count, index)
            elif opcode == LOAD_BOOL:
                places[register], steps[register], floats = own, vector_bytes, _pointer(own, zero)
                _gather(floats, addresses[a], np.uint8(0), _row(layouts, a), position, count, index)
                for i in range(count):
                    floats[i] = floats[i] != 0
            elif opcode == STORE:
                _copy_bytes(addresses[a] + position * size, own, count * size)
            elif opcode == STORE_BOOL:
                bools, floats = _pointer(addresses[a] + position, np.uint8(0)), _pointer(own, zero)
                for i in range(count):
                    bools[i] = floats[i] != 0
            else:
                _add_up(_pointer(own, zero), addresses[a], _row(layouts, a), position, count, index)
    # Only addresses lead into these, so without a use here Numba would free them before the loop.
    storage[0] = counters[0]


@functools.cache
def evaluator_for(dtype: DType) -> Callable[..., None]:
    whole, table = types.int64, types.int64[:, ::1]
    return compiled(evaluate, (numba.from_dtype(dtype), whole, table, whole, whole, table, whole[::1], whole, whole))
