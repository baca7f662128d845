"""Writing loops and branches. An entry gets what its bodies captured among the inputs, and their graphs as attrs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from opdef import ops
from opdef.core.closed import Graph
from opdef.core.dims import DimLike
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Tensors, writes

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer


@writes("cond", "conditional_block select_input")
def write_cond(
    out: Writer, Pred: Operand, if_true: Tensors, if_false: Tensors, *, true_body: Graph, false_body: Graph
) -> list[Operand]:
    metas = out.results[0]

    def branch(flag: Operand, body: Graph, captured: Tensors) -> list[Operand]:
        results = [out.temporary(meta) for meta in metas]
        with out.block("conditional_block", flag, results, is_scalar_condition=True):
            out.assign(body(*captured), results)
        return results

    taken, other, mask = branch(Pred, true_body, if_true), branch(~Pred, false_body, if_false), Pred.astype("int32")
    return [out.op("select_input", {"X": [b, a], "Mask": mask}, a.meta) for a, b in zip(taken, other, strict=True)]


def _loop(
    out: Writer, init: Tensors, goes_on: Callable[..., Operand], step: Callable[..., Sequence[Operand]]
) -> list[Operand]:
    """A legacy loop has no arguments: its block overwrites variables, and its condition among them."""
    flag, *carry = state = [out.copy(x) for x in (goes_on(*init), *init)]
    with out.block("while", flag, state, is_test=True):
        new = step(*carry)
        # A carry that is another's new value must be read before it is overwritten.
        out.assign([out.copy(x) if x in set(state) else x for x in (goes_on(*new), *new)], state)
    return carry


@writes("while_loop", "while")
def write_while_loop(
    out: Writer, Init: Tensors, tested: Tensors, captured: Tensors, *, condition: Graph, body: Graph
) -> tuple[Any, ...]:
    steps, *carry = _loop(
        out,
        [ops.zeros((), "int64"), *Init],
        lambda _, *carry: condition(*carry, *tested)[0],
        lambda steps, *carry: [steps + 1, *body(*carry, *captured)],
    )
    return carry, steps, steps


@writes("scan", "while scatter")
def write_scan(
    out: Writer, Init: Tensors, Xs: Tensors, captured: Tensors, *, body: Graph, length: DimLike, reverse: bool
) -> tuple[list[Operand], ...]:
    """Each step copies the stacks of results, so their cost grows with the square of the length."""
    count, (_, ys, states), total = len(Init), out.results, ops.full((), length, "int64")

    def step(number: Operand, *values: Operand) -> list[Operand]:
        at, carry = total - 1 - number if reverse else number, values[:count]
        results = [*body(*carry, *(ops.take(x, at, 0) for x in Xs), *captured), *carry]
        stacks = (ops.scatter(x, at, entry, 0) for x, entry in zip(values[count:], results[count:], strict=True))
        return [number + 1, *results[:count], *stacks]

    init = [ops.zeros((), "int64"), *Init, *(ops.zeros(*meta) for meta in (*ys, *states))]
    _, *last = _loop(out, init, lambda number, *_: number < total, step)
    return last[:count], last[count : count + len(ys)], last[count + len(ys) :]
