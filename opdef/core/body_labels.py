"""Along which dims a body treats each index on its own, from what its nodes say of theirs."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opdef.core.bodies import Closure
from opdef.core.closed import Graph
from opdef.core.cuts import Cuttable, cuttable
from opdef.core.dims import DimLike
from opdef.core.dtypes import HALF, is_differentiable
from opdef.core.labels import SAME, Combine, DimLabels, LabelledBody
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import Node, building
from opdef.core.operand import Operand
from opdef.core.slots import regrouped
from opdef.core.tracing import Tracer

_SUM = Combine("sum")


@dataclass(eq=False)
class _Dim:
    """Those that must be cut alike form a family, for which one of them stands."""

    size: Any
    axis: int
    leader: _Dim | None = None

    def family(self) -> _Dim:
        dim = self
        while dim.leader:
            dim.leader, dim = dim.leader.leader or dim.leader, dim.leader
        return dim


def _join(dims: Iterable[_Dim]) -> None:
    first, *others = {dim.family(): None for dim in dims}
    for family in others:
        family.leader = first


class BodyLabels:
    """For the axis rule of an op that calls its bodies on its inputs: the labels that their nodes allow.

    Args:
        bodies: They take the same arguments, and any of them may give the results.
        carries: This many of the results go back in as the first arguments.
        condition: It takes those arguments too, and every piece must get the same answer from it.
        along: Only the dims of the argument at this position get labels.

    Attributes:
        args: The labels of each argument. `results` has those of each result.
        combines: For each result, how the pieces' are put together along a label that it lacks. A carry that is
            summed is right only if it starts at zero.
    """

    def __init__(
        self, *bodies: Closure, carries: int = 0, condition: Closure | None = None, along: int | None = None
    ) -> None:
        first = bodies[0].graph
        self._graphs = [body.graph for body in (*bodies, condition) if body]
        self._nodes = [node for graph in dict.fromkeys(self._graphs) for node in graph.nodes]
        self._dims: dict[Operand, list[_Dim]] = {}
        self._labels: dict[_Dim, int] = {}
        self._cuttable: dict[Node, Cuttable] = {}
        count = len(first.inputs) - len(bodies[0].captured)
        self._same_results = list(zip(*(body.graph.outputs for body in bodies), strict=True))
        self._carried = list(zip(first.outputs[:carries], first.inputs, strict=False))
        self._flags = condition.graph.outputs if condition else ()
        self._arguments = list(zip(*(graph.inputs[:count] for graph in self._graphs), strict=True))
        self._cut = [x for graph in self._graphs for x in graph.inputs] if along is None else [first.inputs[along]]
        summed = self._choose_labels() if self._is_sized() else set()
        self.args = list(map(self._of_value, first.inputs[:count]))
        self.results = list(map(self._of_value, first.outputs))
        self.combines = [_SUM if value in summed else SAME for value in first.outputs]

    def of(self, body: Closure) -> LabelledBody:
        """What `Labels` takes for the body's slot."""
        captured = body.graph.inputs[len(self.args) :]
        return LabelledBody(list(map(self._of_value, captured)), lambda sizes: self._resized(body.graph, sizes))

    def _is_sized(self) -> bool:
        values = itertools.chain(*(graph.inputs for graph in self._graphs), *map(Node.all_results, self._nodes))
        return all(is_concrete(value.shape) for value in values)

    def _families(self, value: Operand) -> list[_Dim]:
        if value not in self._dims:
            self._dims[value] = [_Dim(size, axis) for axis, size in enumerate(value.shape)]
        return [dim.family() for dim in self._dims[value]]

    def _of_value(self, value: Operand) -> DimLabels:
        return [self._labels.get(family) for family in self._families(value)]

    def _labelled(self, node: Node) -> Iterator[tuple[_Dim, Hashable | None]]:
        labels = self._cuttable[node]
        for x, dims in zip((*node.all_operands(), *node.all_results()), (*labels.inputs, *labels.outputs), strict=True):
            yield from zip(self._families(x), dims, strict=True)

    def _whole_families(self) -> set[_Dim]:
        """Join the dims that go together, and return those that something needs whole."""
        whole: list[_Dim] = []
        for node in self._nodes:
            self._cuttable[node] = cuttable(node)
            by_label: defaultdict[Hashable, list[_Dim]] = defaultdict(list)
            for dim, label in self._labelled(node):
                by_label[label].append(dim)
            whole += by_label.pop(None, [])
            for dims in by_label.values():
                _join(dims)
        for values in (*self._same_results, *self._carried, *self._arguments):
            for same in zip(*map(self._families, values), strict=True):
                _join(same)
        inputs = {value for graph in self._graphs for value in graph.inputs}
        for value in self._dims:
            families, is_constant = self._families(value), value.producer is None and value not in inputs
            whole += [family for family in families if is_constant or families.count(family) > 1]
        return {dim.family() for dim in whole}

    def _choose_labels(self) -> set[Operand]:
        """Label the families that can be cut together, the longest first. Returns the values that are then sums."""
        whole = self._whole_families()
        families = {family: None for x in self._cut for family in self._families(x)}
        results = [values[0] for values in self._same_results]
        decided: dict[Operand, bool] = {}
        for family in sorted((x for x in families if x not in whole), key=lambda dim: (-dim.size, dim.axis)):
            if (partial := self._partial_sums(family)) is None:
                continue
            # A result is put together in one way along all the labels that it lacks.
            lacking = {x: x in partial for x in results if family not in self._families(x)}
            if all(decided.get(x, is_sum) == is_sum for x, is_sum in lacking.items()):
                decided |= lacking
                self._labels[family] = len(self._labels)
        return {value for value, is_sum in decided.items() if is_sum}

    def _partial_sums(self, family: _Dim) -> set[Operand] | None:
        """The values of which each piece holds one term. None if anything but a linear op reads one."""
        partial: set[Operand] = set()
        for node in self._nodes:
            if len(labels := {label for found, label in self._labelled(node) if found is family}) > 1:
                return None
            for value, combine in zip(node.all_results(), self._cuttable[node].combines, strict=True):
                if labels and family not in self._families(value) and not (combine and combine.op is None):
                    if combine is None or combine.op != "sum" or combine.attrs:
                        return None
                    partial.add(value)
        count = -1
        while count != len(partial):
            count = len(partial)
            for node in self._nodes:
                partial.update(() if partial.isdisjoint(node.read_operands()) else node.all_results())
            partial.update(argument for result, argument in self._carried if result in partial)
        is_sound = (
            all(family not in self._families(x) and is_differentiable(x.dtype) and x.dtype not in HALF for x in partial)
            and all(_is_linear_in(node, partial) for node in self._nodes if partial.intersection(node.read_operands()))
            and all(_agree(values, partial) for values in (*self._same_results, *self._arguments))
            and partial.isdisjoint(self._flags)
        )
        return partial if is_sound else None

    def _resized(self, graph: Graph, sizes: Mapping[Hashable, DimLike]) -> Graph:
        def meta_of(value: Operand) -> TensorMeta:
            dims = zip(self._of_value(value), value.shape, strict=True)
            return TensorMeta(tuple(sizes.get(label, size) for label, size in dims), value.dtype)

        def operand_for(value: Operand) -> Operand:
            array = value.constant_value
            return new[value] if value in new or array is None else tracer.constant(array)

        if not self._labels:
            return graph
        tracer = Tracer()
        new = {value: tracer.input(value.name, meta_of(value)) for value in graph.inputs}
        for node in graph.nodes:
            operands, metas = list(map(operand_for, node.all_operands())), list(map(meta_of, node.all_results()))
            attrs = self._cuttable[node].attrs_for(node, [*(x.meta for x in operands), *metas])
            with building(tracer, node.origin):
                made = tracer.emit(
                    node.schema, regrouped(operands, node.operands), attrs, regrouped(metas, node.results)
                )
            new.update(zip(node.all_results(), itertools.chain(*made), strict=True))
        outputs = list(map(operand_for, graph.outputs))
        tracer.close()
        return Graph(tracer, [new[value] for value in graph.inputs], outputs)


def _agree(values: Iterable[Operand], partial: set[Operand]) -> bool:
    return len({value in partial for value in values}) == 1


def _is_linear_in(node: Node, partial: set[Operand]) -> bool:
    slots = {index for index, group in enumerate(node.operands) if not partial.isdisjoint(group)}
    # A variadic slot may be linear in each tensor alone, as einsum's is.
    return any(
        slots <= set(group)
        and all(len(node.operands[index]) == 1 for index in group)
        and all(x in partial or x.known_zero for index in group for x in node.operands[index])
        for group in node.schema.linear_groups
    )
