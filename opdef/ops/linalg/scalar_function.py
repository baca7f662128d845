"""An elementwise function, read back from the nodes that it built, so that it can be applied to other points."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opdef import ops
from opdef.core import Operand
from opdef.core.call import apply_op, expand_composite, promoted
from opdef.core.dtypes import epsilon, is_differentiable
from opdef.core.inference import infer
from opdef.core.node import Node, ancestors
from opdef.core.slots import Slots
from opdef.grad.backward import backpropagate


def varies_along_last_dim(value: Operand) -> bool:
    return value.ndim > 0 and value.shape[-1] != 1


def _is_elementwise(node: Node) -> bool:
    slots = (*node.schema.inputs, *node.schema.outputs)
    return node.schema.traits.differentiable and all(slot.pattern and slot.pattern.tokens == ("...",) for slot in slots)


class Derivative(NamedTuple):
    slope: Operand
    noise: Operand
    """A bound on the rounding error in what was differentiated: each step's own, times its effect on the result."""


class ScalarFunction:
    """The elementwise nodes that lead from `argument` to the real `result`, along the last dim.

    Attributes:
        captured: What else they read: constants, parameters, and values that other kinds of op computed. The
            function holds these fixed, as it does masks, which keeps each element on its own smooth piece.
    """

    def __init__(self, argument: Operand, result: Operand) -> None:
        def is_step(value: Operand) -> bool:
            node = value.producer
            return value is not argument and varies_along_last_dim(value) and node is not None and _is_elementwise(node)

        self.argument, self.result = argument, result
        self._nodes = ancestors(filter(is_step, [result]), lambda node: filter(is_step, node.read_operands()))
        read = dict.fromkeys([result, *(value for node in self._nodes for value in node.read_operands())])
        self.captured = [v for v in read if v is not argument and not is_step(v) and is_differentiable(v.dtype)]

    def at(self, points: Operand) -> Operand:
        """The function of `points`, which may have more leading dims than the argument."""
        return self._replay({self.argument: points})

    def derivative(self, result: Operand, points: Operand, times: Operand | None = None) -> Derivative:
        """Element by element, of a `result` that was computed from `points` and the captured values.

        A constant factor in `times` is applied first, which can keep a derivative in range.
        """
        seed = ops.broadcast_to(np.ones((), result.dtype) if times is None else times, result.shape)
        totals = backpropagate(result.builder, [(result, seed)], [points], [points, self.argument, *self.captured])
        slope = totals.pop(points) if points in totals else ops.zero_gradient(points.shape, points.dtype)
        totals.pop(result, None)
        noise = abs(result * seed) * epsilon(result.dtype) + float(np.finfo(result.dtype).smallest_normal)
        for step, effect in totals.items():
            # An exact zero has no error, even where its effect is infinite, as under a square root.
            error = abs(step * effect).astype(result.dtype) * epsilon(step.dtype)
            noise = noise + ops.where(error < np.inf, error, 0)
        return Derivative(slope, noise)

    def partial(self, captured: Operand) -> Operand:
        """The gradient of each element of the result with respect to a captured value."""
        # One copy for each element, made by an elementwise op so that the partial is such a function too.
        copies = ops.where(True, captured, self.result)
        return self.derivative(self._replay({captured: copies}), copies).slope

    def _replay(self, replaced: Mapping[Operand, Operand]) -> Operand:
        values = dict(replaced)
        for node in self._nodes:
            if any(value in values for value in node.all_operands()):
                operands = tuple(tuple(values.get(value, value) for value in group) for group in node.operands)
                for old, new in zip(node.results, _repeat(node, operands), strict=True):
                    values.update(zip(old, new, strict=False))
        return values.get(self.result, self.result)


def _repeat(node: Node, operands: Slots[Operand]) -> Slots[Operand]:
    schema, attrs = node.schema, dict(node.attrs)
    if schema.grad_maker or not schema.composite:
        return apply_op(schema, operands, attrs)
    # Written out, so that the rounding of its steps is counted.
    builder = node.all_results()[0].builder
    return expand_composite(builder, schema, promoted(schema, operands), attrs, infer(schema, operands, attrs))
