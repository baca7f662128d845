"""A `while_loop` tells its length only as it runs. One that turns out long starts again as generated code."""

from __future__ import annotations

import math
import sys
import weakref
from typing import Any

from opdef.core import Array, KernelContext, Operand, kernel
from opdef.core.bodies import Closure
from opdef.core.closed import Graph, trace
from opdef.core.devices import HOST
from opdef.core.flags import current_flags
from opdef.core.jit import LOAD_SECONDS, Tally, has_llvm
from opdef.core.node import building
from opdef.ops.control.carries import copies
from opdef.ops.control.while_loop import WhileLoop
from opdef.runtime.bodies import BodyPlan
from opdef.runtime.steps import GroupStep

# What a step in Python and compiling take, in all and for each op.
_STEP_SECONDS, _STEP_SECONDS_PER_OP, _COMPILE_SECONDS_PER_OP = 40e-6, 3e-6, 5e-4


class _History(Tally):
    """Of one loop of one plan, over all its runs."""

    plan: BodyPlan | None = None


_histories: weakref.WeakKeyDictionary[KernelContext, _History] = weakref.WeakKeyDictionary()


def _as_one_plan(ctx: KernelContext, carries: int, condition: Graph, body: Graph) -> BodyPlan | None:
    """It takes the carries, and then what each body has captured. None if the loop cannot be compiled."""

    def loop(*values: Operand) -> Any:
        for_condition, for_body = values[carries : len(condition.inputs)], values[len(condition.inputs) :]
        return WhileLoop.call(
            values[:carries],
            lambda *carry: condition(*carry, *for_condition),
            lambda *carry: body(*carry, *for_body),
        )

    with building(None, ctx._origin):
        graph = trace(loop, [value.meta for value in (*condition.inputs, *body.inputs[carries:])]).graph
    whole = BodyPlan(graph, HOST, optimize=True, runs=sys.maxsize)
    return whole if all(isinstance(step, GroupStep) or not step.bodies for step in whole.plan.steps) else None


@kernel(WhileLoop, when=lambda Init, condition, body: has_llvm() and not current_flags().check_nan_inf)
def compiled_when_long(
    ctx: KernelContext, Init: list[Array], condition: Closure, body: Closure
) -> tuple[list[Array], Array, Array]:
    ops = len(condition.graph.nodes) + len(body.graph.nodes)
    if (history := _histories.get(ctx)) is None:
        cost = LOAD_SECONDS + ops * _COMPILE_SECONDS_PER_OP
        history = _histories[ctx] = _History(cost if condition.graph.is_pure and body.graph.is_pure else math.inf)
    carry, steps = Init, 0
    while history.plan is None:
        if not condition.apply(carry, steps)[0]:
            count = ctx.asarray(steps, "int64")
            return carry if steps else copies(ctx, Init), count, count.copy()
        carry, steps = body.apply(carry, steps), steps + 1
        if history.add(_STEP_SECONDS + ops * _STEP_SECONDS_PER_OP):
            # It is tried only once.
            history.cost = math.inf
            history.plan = _as_one_plan(ctx, len(Init), condition.graph, body.graph)
    *carry, count, most = history.plan([*Init, *condition.captured, *body.captured])
    return carry, count, most
