"""Branches and loops. A form gets what its bodies captured among the inputs, and their graphs among the attrs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.closed import Graph
from opdef.core.dims import DimLike
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, writes, writes_by_composite
from opdef.interop.onnx.table.computed import along

_NUMBER, _FLAG = TensorMeta((), np.dtype("int64")), TensorMeta((), np.dtype("bool"))


@writes("cond", "If", any_dtype=True)
def cond(
    out: Out, flag: Operand, if_true: list[Operand], if_false: list[Operand], *, true_body: Graph, false_body: Graph
) -> list[Operand]:
    branches = {
        "then_branch": out.subgraph(lambda: true_body(*if_true), []),
        "else_branch": out.subgraph(lambda: false_body(*if_false), []),
    }
    return out.node("If", [flag], out.results[0], branches)


def _loop(
    out: Out,
    most: Operand | None,
    starts: Operand,
    init: Sequence[Operand],
    step: Callable[..., Sequence[Operand]],
    stacks: Sequence[TensorMeta] = (),
) -> list[Operand]:
    carries = [x.meta for x in init]
    body = out.subgraph(step, [_NUMBER, _FLAG, *carries])
    return out.node("Loop", [most, starts, *init], [*carries, *stacks], {"body": body})


@writes("scan", "Loop", any_dtype=True)
def scan(
    out: Out,
    init: list[Operand],
    xs: list[Operand],
    captured: list[Operand],
    *,
    body: Graph,
    length: DimLike,
    reverse: bool,
) -> tuple[list[Operand], ...]:
    # ONNX's Scan needs a sequence, and at least one step.
    def step(number: Operand, flag: Operand, *carry: Operand) -> list[Operand]:
        at = -number + (length - 1) if reverse else number
        return [flag, *body(*carry, *(ops.take(x, at, 0) for x in xs), *captured), *carry]

    count, (_, ys, states) = len(init), out.results
    results = _loop(out, ops.full((), length, "int64"), out.constant(np.array(True)), init, step, [*ys, *states])
    # With no steps, ONNX Runtime does not know a stack's other dims.
    stacks = [out.op("Reshape", x, out.sizes(x.shape), shape=x.shape, allowzero=1) for x in results[count:]]
    stacks = [x[::-1] if reverse else x for x in stacks]
    return results[:count], stacks[: len(ys)], stacks[len(ys) :]


@writes("while_loop", "Loop", any_dtype=True)
def while_loop(
    out: Out, init: list[Operand], tested: list[Operand], captured: list[Operand], *, condition: Graph, body: Graph
) -> tuple[Any, ...]:
    def step(number: Operand, flag: Operand, steps: Operand, *carry: Operand) -> list[Operand]:
        new = body(*carry, *captured)
        return [*condition(*new, *tested), steps + 1, *new]

    steps, *carry = _loop(out, None, condition(*init, *tested)[0], [ops.zeros((), "int64"), *init], step)
    return carry, steps, steps


writes_by_composite("fixed_point")


@writes("check_converged", "Where")
def check_converged(out: Out, x: Operand, residual: Operand, allowed: Operand, steps: Operand) -> Operand:
    """ONNX cannot raise an error, so a `fixed_point` that does not converge gives NaN."""
    return ops.where(along((residual <= allowed) & ops.isfinite(residual), 0, x.ndim), x, math.nan)
