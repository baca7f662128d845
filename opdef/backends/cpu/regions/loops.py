"""The generated forms of loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opdef.backends.cpu.codegen.arrays import Array, Variable
from opdef.backends.cpu.codegen.control import leave_if, loop, when
from opdef.backends.cpu.codegen.forms import tensor_form
from opdef.backends.cpu.codegen.tensors import Formula, Tensor, fill, filled, is_tiny, new, stored
from opdef.backends.cpu.codegen.transposing import put_out
from opdef.backends.cpu.codegen.values import INDEX, any_lane
from opdef.backends.cpu.regions.parts import BodyParts
from opdef.backends.cpu.regions.writer import Context
from opdef.ops.control.cond import Cond
from opdef.ops.control.scan import Scan
from opdef.ops.control.while_loop import WhileLoop


def _lanes_of_results(body: BodyParts, inputs: Sequence[Array], carries: int = 0) -> list[int]:
    """A result has lanes if any input behind it has them, at any step."""
    lanes, sources = [x.lanes for x in inputs], body.graph.sources()
    while True:
        results = [max([lanes[at] for at in behind], default=1) for behind in sources]
        carried = list(map(max, lanes[:carries], results))
        if carried == lanes[:carries]:
            return [*carried, *results[carries:]]
        lanes[:carries] = carried


class _Carries:
    def __init__(self, first: Sequence[Array], lanes: Sequence[int]) -> None:
        self._cells = [new(x.shape, x.dtype, count) for x, count in zip(first, lanes, strict=False)]
        self.write(first)

    def read(self) -> list[Array]:
        return [stored(cell) if is_tiny(cell.shape, cell.lanes) else cell for cell in self._cells]

    def write(self, values: Sequence[Tensor]) -> None:
        """A new value that reads another carry, or other elements of its own, is worked out before any is changed."""
        memories = {cell.pointer.memory for cell in self._cells}

        def is_in_the_way(cell: Array, x: Tensor) -> bool:
            if isinstance(x, Formula):
                return any(is_in_the_way(cell, operand) for operand in x.operands)
            return x.pointer.memory in memories and not _is_same(cell, x)

        pairs = [(cell, x) for cell, x in zip(self._cells, values, strict=False) if not _is_same(cell, x)]
        for cell, x in [(cell, stored(x) if is_in_the_way(cell, x) else x) for cell, x in pairs]:
            fill(cell, x)


def _is_same(x: Array, y: Tensor) -> bool:
    if isinstance(y, Formula) or x.pointer.base is not y.pointer.base:
        return False
    return (x.pointer.offset, x.shape, x.strides, x.dtype) == (y.pointer.offset, y.shape, y.strides, y.dtype)


@tensor_form(Scan, runs_bodies=True, when=lambda *_, length, **__: length > 0)
def scan(
    ctx: Context, init: list[Array], xs: list[Array], captured: list[Array], *, length: Any, reverse: bool, **_: object
) -> tuple[list[Any], ...]:
    writer, part, count = ctx.writer, ctx.part, len(init)
    length = writer.lengths.get(part, length)
    lanes = _lanes_of_results(part.bodies["body"], [*init, *xs, *captured], count)
    carries, ys = _Carries(init, lanes), len(lanes) - count
    ports = part.outputs[count:] if ctx.wants("States") else part.outputs[count : count + ys]
    stacks = [writer.stack_for(part, *pair) for pair in zip(ports, [*lanes[count:], *lanes], strict=False)]
    for turn in loop(length, unroll=False):
        step, before = length - 1 - turn if reverse else turn, carries.read()
        results = writer.write_body(part, "body", [*before, *(x.view(step) for x in xs), *captured], step)
        for stack, entry in zip(stacks, [*results[count:], *before], strict=False):
            put_out(stack.view(step), entry)
        carries.write(results)
        writer.count_step(part)
    return carries.read(), stacks[:ys], stacks[ys:] or None  # type: ignore[return-value]


@tensor_form(WhileLoop, runs_bodies=True)
def while_loop(
    ctx: Context, init: list[Array], for_condition: list[Array], for_body: list[Array], **_: object
) -> tuple[list[Array], Array, Array]:
    writer, part = ctx.writer, ctx.part
    carries = _Carries(init, _lanes_of_results(part.bodies["body"], [*init, *for_body], len(init)))
    steps = Variable(0, INDEX, lanes=1)
    for step in loop(2**63 - 1, unroll=False):
        steps.value, before = step, carries.read()
        (goes_on,) = writer.write_body(part, "condition", [*before, *for_condition], step)
        leave_if(~any_lane(goes_on[()]) | writer.is_in_vain())
        carries.write(writer.write_body(part, "body", [*before, *for_body], step))
        writer.count_step(part)
    count = filled((), steps.value, INDEX)
    return carries.read(), count, count


@tensor_form(Cond, runs_bodies=True)
def cond(ctx: Context, flag: Array, if_true: list[Array], if_false: list[Array], **_: object) -> list[Array]:
    holds, bodies = any_lane(flag[()]), ctx.part.bodies
    branches = ("true_body", if_true, holds), ("false_body", if_false, ~holds)
    lanes = map(max, *(_lanes_of_results(bodies[name], captured) for name, captured, _ in branches))
    results = [new(*meta, count) for meta, count in zip(ctx.outputs, lanes, strict=True)]
    for name, captured, is_taken in branches:
        with when(is_taken):
            for result, found in zip(results, ctx.writer.write_body(ctx.part, name, captured), strict=True):
                fill(result, found)
    return [stored(x) if is_tiny(x.shape, x.lanes) else x.settle() for x in results]
