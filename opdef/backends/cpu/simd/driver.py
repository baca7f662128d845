"""The compiled loop that moves WIDTH batch entries at a time into lanes, calls a kernel, and moves the results out.

It knows the kernel and the arrays only by their addresses, so one compilation serves every kernel.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opdef.backends.cpu.simd.compiler import inlined
from opdef.backends.cpu.simd.lanes import WIDTH

# The numbers of TILE entries are transposed TILE at a time, in registers.
TILE = 4


def drive(
    kernel: int, frame: Any, inputs: Any, outputs: Any, marks: Any, start: int, stop: int, stored: Any, computed: Any
) -> int:
    """Run `kernel(frame)` on the entries from `start` to `stop`. Returns the union of what the calls returned.

    Args:
        inputs, outputs: For each array: its address, the bytes from one entry to the next, the real numbers in an
            entry, and the place in `frame` of its block's address.
        marks: Gets what each call returned.
        stored, computed: Numbers of the real types of the arrays and of the lanes.
    """
    union = 0
    for first in range(start, stop, WIDTH):
        for k in range(len(inputs)):
            _move(inputs[k, 0], inputs[k, 1], inputs[k, 2], frame[inputs[k, 3]], first, stop, stored, computed, True)
        marked = _call(kernel, frame.ctypes.data)
        marks[first // WIDTH] = marked
        union |= marked
        for k in range(len(outputs)):
            _move(
                outputs[k, 0], outputs[k, 1], outputs[k, 2], frame[outputs[k, 3]], first, stop, stored, computed, False
            )
    return union


@inlined
def _move(
    array: int, step: int, length: int, block: int, first: int, stop: int, stored: Any, computed: Any, inward: bool
) -> None:
    """Lanes past the end repeat the last entry. They compute the same result, so storing it needs no mask."""
    narrow, wide, last = _size_of(stored), _size_of(computed), stop - 1
    if length < TILE:
        for lane in range(WIDTH):
            for at in range(length):
                there = array + min(first + lane, last) * step + at * narrow
                _exchange((there,), (block + (at * WIDTH + lane) * wide,), stored, computed, inward)
        return
    for lane in range(0, WIDTH, TILE):
        a, b = array + min(first + lane, last) * step, array + min(first + lane + 1, last) * step
        c, d = array + min(first + lane + 2, last) * step, array + min(first + lane + 3, last) * step
        for tile in range(0, length, TILE):
            # The last tile overlaps the one before it.
            at = min(tile, length - TILE)
            along, here, row = at * narrow, block + (at * WIDTH + lane) * wide, WIDTH * wide
            entries = (a + along, b + along, c + along, d + along)
            _exchange(entries, (here, here + row, here + 2 * row, here + 3 * row), stored, computed, inward)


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
    """Transpose a square of numbers from the rows at the addresses `entries` to those at `lanes`, or back."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pointers(addresses: Any, number: Any) -> list[Any]:
            row = ir.VectorType(context.get_value_type(number), len(entries))
            return [builder.inttoptr(address, row.as_pointer()) for address in cgutils.unpack_tuple(builder, addresses)]

        outside, inside = pointers(values[0], stored), pointers(values[1], computed)
        with builder.if_else(values[4]) as (into_lanes, out_of_lanes):
            with into_lanes:
                _copy_transposed(builder, outside, inside, builder.fpext)
            with out_of_lanes:
                _copy_transposed(builder, inside, outside, builder.fptrunc)
        return context.get_dummy_value()

    return types.none(entries, lanes, stored, computed, types.boolean), generate


def _copy_transposed(builder: Any, sources: list[Any], targets: list[Any], convert: Any) -> None:
    rows, size = [builder.load(source, align=1) for source in sources], len(sources)
    span = 1
    while span < size:
        # Rows that are `span` apart swap their off-diagonal runs of that length.
        low = [at if at & span == 0 else size + at - span for at in range(size)]
        for row in (row for row in range(size) if row & span == 0):
            rows[row], rows[row + span] = (
                builder.shuffle_vector(
                    rows[row], rows[row + span], ir.VectorType(ir.IntType(32), size)([at + shift for at in low])
                )
                for shift in (0, span)
            )
        span *= 2
    for row, target in zip(rows, targets, strict=True):
        builder.store(convert(row, target.type.pointee), target, align=1)
