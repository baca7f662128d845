"""An elementwise function as a closed graph, which can be applied to other points and differentiated there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opdef import Operand, constant, gradients, ops
from opdef.extend import DIFFERENTIABLE, Graph, epsilon, trace


def varies_along_last_dim(value: Operand) -> bool:
    return value.ndim > 0 and value.shape[-1] != 1


def _is_step(value: Operand) -> bool:
    node = value.producer
    if node is None or not (varies_along_last_dim(value) and node.schema.traits.differentiable and node.is_pure):
        return False
    return all(slot.pattern and slot.pattern.tokens == ("...",) for slot in (*node.schema.inputs, *node.schema.outputs))


class Derivative(NamedTuple):
    slope: Operand
    noise: Operand
    """A bound on the rounding error in what was differentiated: each step's own, times its effect on the result."""


class ScalarFunction(NamedTuple):
    """Elementwise nodes that lead from `argument` to the real `result`, along the last dim."""

    graph: Graph
    """Takes the argument, and then the captured values."""
    argument: Operand
    result: Operand
    captured: Sequence[Operand]
    """What else the nodes read: constants, parameters, and values that other kinds of op computed. The function holds
    these fixed, as it does masks, which keeps each element on its own smooth piece."""

    @classmethod
    def between(cls, argument: Operand, result: Operand) -> ScalarFunction:
        seen, pending, captured = {argument}, [result], []
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                if value.producer and _is_step(value):
                    pending += value.producer.all_operands()
                else:
                    captured.append(value)
        return cls(Graph.between([argument, *captured], [result]), argument, result, captured)

    def at(self, points: Operand) -> Operand:
        """The function of `points`, which may have more leading dims than the argument."""
        return self.graph.replay([points, *self.captured])[0]

    def derivative(self, points: Operand, order: int = 1, times: Operand | None = None) -> Derivative:
        """Element by element. A constant factor in `times` is applied first, which can keep the slope in range."""
        # Written out, so that the rounding of each step is counted.
        graph = self.graph.with_composites_opened()

        def differentiated(points: Operand, *captured: Operand) -> Operand:
            (result,) = graph.replay([points, *captured])
            for _ in range(order - 1):
                (result,) = gradients(result, points)
            return result

        operands = [points, *self.captured]
        with_steps = _returning_steps(trace(differentiated, [value.meta for value in operands]).graph)

        def slope_and_noise(times: Operand, points: Operand, *captured: Operand) -> Derivative:
            result, *steps = with_steps(points, *captured)
            seed = ops.broadcast_to(times, result.shape)
            slope, *effects = gradients(result, [points, *steps], seed)
            noise = abs(result * seed) * epsilon(result.dtype) + float(np.finfo(result.dtype).smallest_normal)
            for step, effect in zip(steps, effects, strict=True):
                # An exact zero has no error, even where its effect is infinite, as under a square root.
                error = abs(step * effect).astype(result.dtype) * epsilon(step.dtype)
                noise = noise + ops.where(error < np.inf, error, 0)
            return Derivative(slope, noise)

        operands.insert(0, constant(np.ones((), self.result.dtype)) if times is None else times)
        return Derivative(*trace(slope_and_noise, [value.meta for value in operands]).graph(*operands))

    def partials(self, position: int, parts: Callable[[Operand], list[Operand]]) -> list[ScalarFunction]:
        """The real `parts` of each element's gradient with respect to a captured value."""

        def partial(argument: Operand, *captured: Operand) -> list[Operand]:
            # One copy for each element, made by an elementwise op so that the partial is such a function too.
            copies = ops.where(True, captured[position], self.graph.replay([argument, *captured])[0])
            changed = [*captured[:position], copies, *captured[position + 1 :]]
            return parts(gradients(self.graph.replay([argument, *changed])[0], copies)[0])

        operands = [self.argument, *self.captured]
        whole = trace(partial, [value.meta for value in operands]).graph
        functions = []
        for inner in (ScalarFunction.between(whole.inputs[0], output) for output in whole.outputs):
            result, *captured = Graph.between(whole.inputs, [inner.result, *inner.captured])(*operands)
            functions.append(ScalarFunction(inner.graph, self.argument, result, captured))
        return functions


def _returning_steps(graph: Graph) -> Graph:
    """Beside its one result, the graph gives each value on the way there from its first input."""
    moving = {graph.inputs[0]: None}
    for node in graph.nodes:
        if node.schema.traits.differentiable and not moving.keys().isdisjoint(node.read_operands()):
            moving.update((value, None) for value in node.all_results() if value.dtype in DIFFERENTIABLE)
    steps = [value for value in list(moving)[1:] if value is not graph.outputs[0]]
    return Graph.between(graph.inputs, [*graph.outputs, *steps])
