"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core.bodies import Closure
from opdef.core.dims import names_in
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import TensorMeta, unify_shapes
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import reads
from opdef.interop.onnx.scope import Subgraph
from opdef.interop.onnx.table.computed import RANK_ADVICE, constant, dim, moved, scalar
from opdef.interop.reading import Ints, Tensors
from opdef.interop.sizes import known_values
from opdef.ops.control.scan import scan_over


def _graph(attr: Any) -> Subgraph:
    if not isinstance(attr, Subgraph):
        raise InvalidArgumentError(f"its body must be a graph, not {attr!r:.80}")
    return attr


def _known_flag(flag: Operand) -> bool | None:
    value = known_values(scalar(flag))
    return None if value is None else bool(value.item())


def _with_computed_dims(x: Operand, other: Operand) -> Operand:
    """`x`, with a size that only a run tells wherever the other branch's differs."""
    if x.ndim != other.ndim:
        raise UnimplementedError(f"one branch gives {x.meta} and the other {other.meta}; {RANK_ADVICE}")
    pairs = zip(x.shape, other.shape, strict=True)
    shape = [size if size == its else ops.size_from(ops.full((), size, "int64")) for size, its in pairs]
    return x if x.shape == other.shape else ops.reshape(x, shape)


@reads("If", "cond")
def branch(condition: Operand, *, then_branch: Any, else_branch: Any) -> list[Operand]:
    """The branches must give the same ranks, unless shapes and constants decide the condition."""
    graphs = _graph(then_branch), _graph(else_branch)
    if (flag := _known_flag(condition)) is not None:
        return graphs[not flag]()
    if_true, if_false = (Closure.of(graph, []) for graph in graphs)

    def beside(own: Closure, other: Closure) -> Callable[[], list[Operand]]:
        return lambda: [_with_computed_dims(*pair) for pair in zip(own.apply([]), other.graph.outputs, strict=True)]

    return list(ops.cond(scalar(condition), beside(if_true, if_false), beside(if_false, if_true)))


def _carried(new: Operand, old: Operand) -> Operand:
    if unify_shapes(new.shape, old.shape) is None:
        raise UnimplementedError(f"a carried value must keep its shape, but {old.meta} becomes {new.meta}")
    return new if new.shape == old.shape else ops.reshape(ops.match_shape(new, old), old.shape)


def _as_declared(x: Operand, declared: Sequence[int]) -> Operand:
    """Steps can be stacked only if their size does not depend on values. The file may say what it is."""
    if len(declared) != x.ndim or x.builder.dim_sources.keys().isdisjoint(names_in(x.shape)):
        return x
    return _carried(x, ops.zeros([its or own for own, its in zip(x.shape, declared, strict=True)], x.dtype))


@reads("Loop", "scan while_loop")
def loop(
    most: Operand | None = None, condition: Operand | None = None, init: Tensors = (), *, body: Any
) -> list[Operand]:
    """A carried value must keep its shape."""
    graph, init = _graph(body), list(init or ())
    count, always_goes_on = len(init), []

    def one_step(number: Operand, *carry: Operand) -> list[Operand]:
        goes_on, *results = graph(number, constant(True), *carry)
        always_goes_on.append(_known_flag(goes_on))
        if len(results) < count:
            raise InvalidArgumentError(f"it carries {count} values, but its body returns {len(results)}")
        stacked = map(_as_declared, results[count:], graph.declared_shapes[count + 1 :])
        return [scalar(goes_on), *map(_carried, results, carry), *stacked]

    step = Closure.of(one_step, [TensorMeta((), np.dtype("int64")), *(x.meta for x in init)])
    starts = constant(True) if condition is None else scalar(condition)
    if most is not None and always_goes_on[0]:
        length = ops.where(starts, ops.maximum(scalar(most), 0), 0)
    else:

        def goes_on(number: Operand, flag: Operand, *_: Operand) -> Operand:
            return flag if most is None else flag & (number < scalar(most))

        def counted_step(number: Operand, _: Operand, *carry: Operand) -> list[Operand]:
            return [number + 1, *step.apply([number, *carry])[: count + 1]]

        length, _, *last = ops.while_loop([constant(0, "int64"), starts, *init], goes_on, counted_step).carry
        # Stacking needs the number of steps, so a loop that stacks runs a second time.
        if len(step.graph.outputs) == count + 1:
            return last

    def stacking_step(carry: list[Operand], numbers: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        results = step.apply([*numbers, *carry])[1:]
        return results[:count], results[count:]

    steps = dim(length)
    last, stacks = scan_over(stacking_step, init, [ops.arange(steps)], steps)
    return last + stacks


def _oriented(sequences: Sequence[Operand], directions: Ints) -> list[Operand]:
    pairs = zip(sequences, directions or [0] * len(sequences), strict=True)
    return [x[::-1] if backwards else x for x, backwards in pairs]


@reads("Scan", "scan")
def scan(
    inputs: Tensors,
    *,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Operand]:
    graph, count = _graph(body), len(inputs) - num_scan_inputs
    if not 0 <= count < len(inputs):
        raise InvalidArgumentError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    xs = [moved(x, axis, 0) for x, axis in zip(inputs[count:], scan_input_axes or [0] * num_scan_inputs, strict=True)]

    def step(carry: list[Operand], entries: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        results = graph(*carry, *entries)
        return results[:count], results[count:]

    last, stacks = scan_over(step, inputs[:count], _oriented(xs, scan_input_directions), xs[0].shape[0])
    pairs = zip(_oriented(stacks, scan_output_directions), scan_output_axes or [0] * len(stacks), strict=True)
    return last + [moved(stack, 0, axis) for stack, axis in pairs]
