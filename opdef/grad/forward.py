"""Forward derivatives. A gradient is linear in what arrives, so its gradient in that is the forward derivative."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from opdef.core.bodies import Closure
from opdef.core.call import builder_of, known_zeros
from opdef.core.closed import Graph, Parameter, trace
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import TensorMeta, substitute_shape, unify_shapes
from opdef.core.node import Builder, Node, ancestors, building, imposed_origin
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slots
from opdef.core.tracing import Tracer
from opdef.grad.backward import backpropagate, path_between
from opdef.grad.transposed import Transposed, for_transposing, spelled_out


def tangents(
    targets: Sequence[Operand], inputs: Sequence[Operand], input_tangents: Sequence[Operand | None]
) -> list[Operand | None]:
    """How each target changes as `inputs` move along their tangents. None stands for zero, in both lists.

    They are values of a program or of a traced function, and a gradient rule may call this too. What lies behind the
    inputs is held fixed. Only the nodes that the results need are added, and they read the values that exist.
    """
    if len(inputs) != len(input_tangents):
        raise InvalidArgumentError(f"there are {len(inputs)} inputs, but {len(input_tangents)} tangents")
    if any(value._has_value for value in inputs):
        raise InvalidArgumentError("eager tensors do not show how they were made; use opdef.jvp")
    moving: dict[Operand, Operand] = {}
    for value, tangent in zip(inputs, input_tangents, strict=True):
        if tangent is None or tangent.known_zero or not is_differentiable(value.dtype):
            continue
        if tangent.dtype != value.dtype or unify_shapes(tangent.shape, value.shape) is None:
            raise InvalidArgumentError(f"the tangent of {value.name!r} must be {value.meta}, but it is {tangent.meta}")
        moving[value] = moving[value] + tangent if value in moving else tangent
    _, moved = path_between(targets, moving.keys(), set(inputs))
    ends = [value for value in dict.fromkeys(targets) if value in moved]

    # The first pass is never run, so both are built on a copy.
    scratch = Tracer()
    try:
        with building(scratch, imposed_origin()):
            copy = _Copy(scratch, ((value, scratch.adopt(value)) for value in inputs))
            seeds = [
                (end, scratch.input(f"{end.name}@GRAD", end.meta))
                for end in copy.run(_nodes_between(inputs, moved, ends), ends)
            ]
            sources = [copy.values[value] for value in moving]
            first = backpropagate(scratch, seeds, sources, differentiate=for_transposing)
            pushed = [(first[x], scratch.adopt(t)) for x, t in zip(sources, moving.values(), strict=True) if x in first]
            second = backpropagate(scratch, pushed, [seed for _, seed in seeds])
        originals = {twin: value for value, twin in (*scratch.captured.items(), *copy.values.items())}
    finally:
        scratch.close()

    found = {end: second[seed] for end, (_, seed) in zip(ends, seeds, strict=True) if seed in second}
    zeros = {*first.values(), *(seed for _, seed in seeds)}
    built = _AtZero(builder_of([*targets, *moving.values()]), originals, zeros).build(scratch, list(found.values()))
    results = {end: tangent for end, tangent in zip(found, built, strict=True) if not tangent.known_zero}
    return [results.get(value) for value in targets]


def _nodes_between(inputs: Sequence[Operand], moved: set[Operand], ends: Sequence[Operand]) -> list[Node]:
    """Those that move, and the comparisons that a gradient rule made of them: at a tie they may be made again."""
    given, changing, found = set(inputs), set(moved), []
    for node in ancestors(set(ends) - given, lambda node: set(node.read_operands()) - given):
        results = node.all_results()
        is_of_rule = node.origin and node.origin.gradient_of and not changing.isdisjoint(node.read_operands())
        if is_of_rule or not moved.isdisjoint(results):
            changing.update(results)
            found.append(node)
    return found


class _Copy(Replay):
    def leaf(self, old: Operand) -> Operand:
        return self.builder.adopt(old) if old.constant_value is None else super().leaf(old)


class _AtZero(Replay):
    """Builds the second pass on the original values. It is the same whatever arrived, so that is taken to be zero."""

    def __init__(self, builder: Builder, originals: Mapping[Operand, Operand], zeros: set[Operand]) -> None:
        super().__init__(builder)
        self._zeros = zeros
        for twin, value in originals.items():
            self.adopt(twin, value)

    def build(self, scratch: Tracer, results: list[Operand]) -> list[Operand]:
        def pending(values: list[Operand]) -> list[Operand]:
            return [value for value in values if value not in self.values and value not in self._zeros]

        return self.run(ancestors(pending(results), lambda node: pending(scratch.dependencies(node))), results)

    def leaf(self, old: Operand) -> Operand:
        if old in self._zeros:
            return known_zeros(self.builder, TensorMeta(substitute_shape(old.shape, self.sizes), old.dtype))
        return super().leaf(old)

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        if node.schema is Transposed.schema:
            return spelled_out(operands, attrs)
        return super().apply(node, operands, attrs)


def body_tangents(
    body: Closure,
    args: Sequence[Operand],
    arg_tangents: Sequence[Operand | None],
    captured_tangents: Sequence[Operand | None],
) -> tuple[list[Operand], list[Operand | None]]:
    """For a forward rule: the results of a body, and their tangents. None stands for zero."""
    operands, given = [*args, *body.captured], [*arg_tangents, *captured_tangents]
    if len(arg_tangents) != len(args) or len(given) != len(operands):
        raise InvalidArgumentError(
            f"the body has {len(args)} arguments and {len(body.captured)} captured values, but "
            f"{len(arg_tangents)} and {len(captured_tangents)} tangents were given"
        )
    return results_and_tangents(body.graph, operands, given)


def results_and_tangents(
    graph: Graph, operands: Sequence[Operand], given: Sequence[Operand | None]
) -> tuple[list[Operand], list[Operand | None]]:
    """Each operand moves on its own, even if two are the same, or one was computed from another."""
    moving = tuple(tangent is not None and not tangent.known_zero for tangent in given)
    key = results_and_tangents, moving
    if key not in graph.cache:
        graph.cache[key] = _pushforward(graph, moving)
    forward, reached = graph.cache[key]
    outputs = forward(*operands, *itertools.compress(given, moving))
    found = iter(outputs[len(reached) :])
    return outputs[: len(reached)], [next(found) if is_reached else None for is_reached in reached]


def _pushforward(graph: Graph, moving: Sequence[bool]) -> tuple[Graph, list[bool]]:
    """A graph that also takes the tangents of the moving inputs, and returns those of the outputs that they reach."""
    reached: list[bool] = []

    def forward(*operands: Operand) -> list[Operand | None]:
        inputs = operands[: len(moving)]
        results = graph.replay(inputs)
        found = tangents(results, list(itertools.compress(inputs, moving)), operands[len(moving) :])
        reached.extend(tangent is not None for tangent in found)
        return [*results, *found]

    inputs = [Parameter(value.name, value.meta) for value in graph.inputs]
    given = [Parameter(f"{name}@TANGENT", meta) for name, meta, _ in itertools.compress(inputs, moving)]
    return trace(forward, [*inputs, *given]).graph, reached
