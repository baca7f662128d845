"""The gradient of a closed graph, which is another closed graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from opdef.core.bodies import Closure
from opdef.core.call import builder_of
from opdef.core.closed import Graph, Parameter, trace
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.operand import Operand
from opdef.grad.backward import backpropagate


class Pullback(NamedTuple):
    graph: Graph
    """Takes the forward inputs, and then the gradient of each seeded output."""
    reached: tuple[bool, ...]
    """For each forward input, whether the graph returns its gradient."""

    def spread(self, gradients: Sequence[Operand]) -> list[Operand | None]:
        """One entry for each forward input."""
        remaining = iter(gradients)
        return [next(remaining) if reached else None for reached in self.reached]


def pullback(graph: Graph, seeded: Sequence[bool], wanted: Sequence[bool]) -> Pullback:
    """It computes again what it needs of the forward nodes."""
    key = Pullback, tuple(seeded), tuple(wanted)
    if key not in graph.cache:
        graph.cache[key] = _pullback(graph, seeded, wanted)
    found: Pullback = graph.cache[key]
    return found


def _pullback(graph: Graph, seeded: Sequence[bool], wanted: Sequence[bool]) -> Pullback:
    reached: list[bool] = []

    def backward(*operands: Operand) -> list[Operand]:
        inputs, seeds = operands[: len(wanted)], operands[len(wanted) :]
        targets = itertools.compress(graph.replay(inputs), seeded)
        sources = [value for value in itertools.compress(inputs, wanted) if is_differentiable(value.dtype)]
        totals = backpropagate(builder_of([]), list(zip(targets, seeds, strict=True)), sources)
        reached.extend(value in totals for value in inputs)
        return [totals[value] for value in inputs if value in totals]

    seeds = [Parameter(f"{value.name}@GRAD", value.meta) for value in itertools.compress(graph.outputs, seeded)]
    result = trace(backward, [*(Parameter(value.name, value.meta) for value in graph.inputs), *seeds]).graph
    if impure := next((node for node in result.nodes if not node.is_pure), None):
        raise UnimplementedError(
            "the gradient of a body runs this op again, but it is declared with pure=False; "
            "compute its result outside the body, and pass that in"
        ).at(impure.schema.type, impure.origin)
    return Pullback(result, tuple(reached))


def body_gradients(
    body: Closure, args: Sequence[Operand], grads: Sequence[Operand | None], wanted: Sequence[bool] | None = None
) -> tuple[list[Operand | None], list[Operand | None]]:
    """For a GradOpMaker: the gradients of a body's arguments, and those of the values that it captured.

    Each is a partial derivative, however the operands depend on each other. None stands for zero.

    Args:
        args: Where the body is differentiated.
        grads: The gradient that arrives on each of its results.
        wanted: For each argument and then each captured value, whether to compute its gradient; by default, all.
    """
    graph, operands = body.graph, [*args, *body.captured]
    if len(grads) != len(graph.outputs):
        raise InvalidArgumentError(f"the body has {len(graph.outputs)} results, but {len(grads)} gradients were given")
    pairs = zip(grads, graph.outputs, strict=True)
    seeds = [
        None if grad is None or grad.known_zero or not is_differentiable(out.dtype) else grad for grad, out in pairs
    ]
    backward = pullback(graph, [seed is not None for seed in seeds], wanted or [True] * len(graph.inputs))
    gradients = backward.spread(backward.graph(*operands, *(seed for seed in seeds if seed is not None)))
    return gradients[: len(args)], gradients[len(args) :]
