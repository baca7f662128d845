"""The compiled loop that moves WIDTH batch entries at a time into lanes, calls a kernel, and moves the results out.

It knows the kernel and the arrays only by their addresses, so one compilation serves every kernel.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opdef.backends.cpu.simd.lanes import WIDTH
from opdef.backends.cpu.simd.runs import element

# The numbers of TILE entries are transposed TILE at a time, in registers.
TILE = 4


def drive(
    kernel: int,
    frame: Any,
    table: Any,
    inputs: int,
    offsets: Any,
    marks: Any,
    start: int,
    stop: int,
    stored: Any,
    computed: Any,
) -> int:
    """Run `kernel(frame)` on the entries from `start` to `stop`. Returns the union of what the calls returned.

    Lanes past the end repeat the last entry. They compute the same result, so storing it needs no mask.

    Args:
        table: A row for each of the `inputs`, then each output: its address, the bytes from one entry to the next, the
            real numbers in an entry, the place in `frame` of its block's address, and that in `offsets` of its first
            number's, or -1 for entries that are contiguous and at least a tile long.
        offsets: In bytes from the start of an entry.
        marks: Gets what each call returned.
        stored, computed: Numbers of the real types of the arrays and of the lanes.
    """
    union, last, narrow, wide = 0, stop - 1, _size_of(stored), _size_of(computed)
    row = WIDTH * wide
    for first in range(start, stop, WIDTH):
        for k in range(len(table)):
            if k == inputs:
                marks[first // WIDTH] = marked = _call(kernel, frame.ctypes.data)
                union |= marked
            array, step, length, block, listed = table[k, 0], table[k, 1], table[k, 2], frame[table[k, 3]], table[k, 4]
            for lane in range(0, WIDTH, TILE):
                a, b = array + min(first + lane, last) * step, array + min(first + lane + 1, last) * step
                c, d = array + min(first + lane + 2, last) * step, array + min(first + lane + 3, last) * step
                if listed < 0:
                    for tile in range(0, length, TILE):
                        # The last tile overlaps the one before it.
                        at = min(tile, length - TILE)
                        along, here = at * narrow, block + at * row + lane * wide
                        lanes = (here, here + row, here + 2 * row, here + 3 * row)
                        _exchange((a + along, b + along, c + along, d + along), lanes, stored, computed, k < inputs)
                else:
                    for at in range(length):
                        along, here = element(offsets, listed + at), block + at * row + lane * wide
                        _exchange((a + along, b + along, c + along, d + along), (here,), stored, computed, k < inputs)
    return union


@intrinsic
def _size_of(typing_context: Any, number: Any) -> Any:
    return types.intp(number), lambda context, *_: context.get_constant(types.intp, number.bitwidth // 8)


@intrinsic
def _call(typing_context: Any, function: Any, argument: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.voidptr_t])
        callee = builder.inttoptr(values[0], kind.as_pointer())
        return builder.call(callee, [builder.inttoptr(values[1], cgutils.voidptr_t)])

    return types.intp(function, argument), generate


@intrinsic
def _exchange(typing_context: Any, entries: Any, lanes: Any, stored: Any, computed: Any, inward: Any) -> Any:
    """Transpose a table of numbers from the rows at the addresses `entries` to those at `lanes`, or back."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointers(addresses: Any, number: Any, length: int) -> list[Any]:
            row = ir.VectorType(context.get_value_type(number), length)
            return [builder.inttoptr(address, row.as_pointer()) for address in cgutils.unpack_tuple(builder, addresses)]

        outside, inside = pointers(values[0], stored, len(lanes)), pointers(values[1], computed, len(entries))
        with builder.if_else(values[4]) as (into_lanes, out_of_lanes):
            with into_lanes:
                _copy_transposed(builder, outside, inside, builder.fpext)
            with out_of_lanes:
                _copy_transposed(builder, inside, outside, builder.fptrunc)
        return context.get_dummy_value()

    return types.none(entries, lanes, stored, computed, types.boolean), generate


def _copy_transposed(builder: Any, sources: list[Any], targets: list[Any], convert: Any) -> None:
    """Said number by number. LLVM finds the few shuffles that do it."""
    rows, index = [builder.load(source, align=1) for source in sources], ir.IntType(32)
    for at, target in enumerate(targets):
        column = ir.Constant(ir.VectorType(rows[0].type.element, len(rows)), ir.Undefined)
        for place, row in enumerate(rows):
            column = builder.insert_element(column, builder.extract_element(row, index(at)), index(place))
        builder.store(convert(column, target.type.pointee), target, align=1)
