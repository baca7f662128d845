"""Loops and branches in generated code."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from numpy.typing import DTypeLike

from opdef.backends.cpu.codegen.arrays import Array, Index, Variable, empty
from opdef.backends.cpu.codegen.function import Block, current
from opdef.backends.cpu.codegen.numbers import Number, cast
from opdef.backends.cpu.codegen.values import BOOL, INDEX, Value, any_lane

# Copying so few elements one by one is no more code than a loop.
_FEW_ELEMENTS = 16


def loop(start: Index, stop: Index | None = None, step: int = 1, unroll: bool | None = None) -> Iterator[Index]:
    """`range` for generated code. Unless it is unrolled, the body of the `for` runs once, to write the loop.

    What passes from one turn to the next, or out of the loop, goes through a `Variable` or an array. Fixed bounds are
    unrolled if `unroll`, or by default if `unrolled` says so.
    """
    function = current()
    first, end = (cast(bound, INDEX) for bound in ((0, start) if stop is None else (start, stop)))
    if first.number is not None and end.number is not None:
        turns = range(first.number, end.number, step)
        if not turns or unroll or (unroll is None and (function.unrolls or len(turns) == 1)):
            yield from turns
            return
    enters = first < end if step > 0 else first > end
    block = Block(function.block, next(function.numbers), is_loop=True)
    index, k = Value(function.new_name(), INDEX, 1, block), block.number
    block.operands = [first, end, enters]
    block.text = (
        f"br label %before{k}\nbefore{k}:\nbr {enters}, label %body{k}, label %after{k}\nbody{k}:\n"
        f"{index.name} = phi i64 [{first.name}, %before{k}], [%next{k}, %again{k}]"
    )
    block.closing = (
        f"br label %again{k}\nagain{k}:\n%next{k} = add nsw {index}, {int(step)}\n"
        f"%more{k} = icmp {'slt' if step > 0 else 'sgt'} i64 %next{k}, {end.name}\n"
        f"br i1 %more{k}, label %body{k}, label %after{k}\nafter{k}:"
    )
    with function.inside(block):
        yield index


def leave_if(condition: Number) -> None:
    """`break` from the innermost loop that is not unrolled. Give that loop `unroll=False`."""
    function, condition = current(), _uniform(condition)
    block: Block | None = function.block
    while block and not block.is_loop:
        block = block.block
    if block is None:
        raise ValueError("leave_if is outside a loop")
    k = next(function.numbers)
    function.effect(f"br {condition}, label %after{block.number}, label %stay{k}\nstay{k}:", [condition], block)


@contextlib.contextmanager
def when(condition: Number, rare: bool = False) -> Iterator[None]:
    """What is written inside runs only if the condition, which is one for all lanes, holds."""
    function, condition = current(), _uniform(condition)
    if condition.number:
        yield
        return
    block = Block(function.block, next(function.numbers), is_loop=False)
    k, odds = block.number, ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
    block.operands = [condition]
    block.text = f"br {condition}, label %then{k}, label %after{k}{odds}\nthen{k}:"
    block.closing = f"br label %after{k}\nafter{k}:"
    with function.inside(block):
        yield


def rarely(suspect: Number, test: Callable[[], Number]) -> Number:
    """`suspect & test()`, where the test is made only if some lane needs it."""
    found = Variable(False, BOOL)
    with when(any_lane(suspect), rare=True), unrolled(False):
        found.value = suspect & test()
    return found.value


def _uniform(condition: Number) -> Value:
    value: Value = cast(condition, BOOL)
    if value.lanes > 1:
        raise TypeError("all lanes take a branch together; use any_lane, or `where`")
    current().home_of([value])
    return value


def unrolled(unrolls: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside, loops with fixed bounds are written out turn by turn, or are not."""
    return current().having(unrolls=unrolls)


def exactly() -> contextlib.AbstractContextManager[None]:
    """Inside, no product is fused with a sum, so that a·b - b·a is 0."""
    return current().having(is_exact=True)


def indices(shape: Sequence[Index], unroll: bool | None = None) -> Iterator[tuple[Index, ...]]:
    """`np.ndindex` for generated code."""
    if not shape:
        yield ()
        return
    for first in loop(shape[0], unroll=unroll):
        for rest in indices(shape[1:], unroll):
            yield first, *rest


def assign(target: Array, source: Array | Number) -> None:
    """Fill an array from a number, or from an array of its shape."""
    is_few = all(type(size) is int for size in target.shape) and math.prod(target.shape) <= _FEW_ELEMENTS
    for index in indices(target.shape, unroll=is_few or None):
        target[index] = source[index] if isinstance(source, Array) else source


def copied(source: Array, dtype: DTypeLike | None = None) -> Array:
    target = empty(source.shape, dtype or source.dtype)
    assign(target, source)
    return target
