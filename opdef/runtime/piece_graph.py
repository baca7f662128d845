"""Nodes that are cut alike, as a closed graph for one piece of any size. Threads and Dask's workers plan from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from opdef.core.closed import Graph
from opdef.core.cuts import Cuttable
from opdef.core.devices import HOST
from opdef.core.dims import Dim, symbol
from opdef.core.meta import TensorMeta, substitute_shape
from opdef.core.node import Node, building
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slots, regrouped
from opdef.core.tracing import Tracer
from opdef.graph.variable import Variable
from opdef.runtime.lowered import Leaf, LoweredGraph, LoweredNode, size_in_bytes

Cuts: TypeAlias = tuple[int | None, ...]
"""For each dim of a value, the number of the cut that runs through it, or None if every piece has all of it."""


def piece_dim(cut: int) -> Dim:
    return symbol(f"_piece{cut}")


class CutNode(NamedTuple):
    node: LoweredNode
    labels: Cuttable
    inputs: Sequence[Cuts]
    outputs: Sequence[Cuts]


class _Source(NamedTuple):
    """Where an input comes from. One that is neither fed nor constant is only read for its shape."""

    is_fed: bool
    constant: NDArray[Any] | None
    known_zero: bool


@dataclass(frozen=True)
class PieceGraph:
    """It has no reference to its program, so it can be pickled by itself."""

    graph: Graph
    """Each dim that is cut has the size `piece_dim`."""
    sources: list[_Source]
    owners: list[Node]
    names: list[list[str]]
    """Those of each node's results."""

    @property
    def feed_names(self) -> list[str]:
        """The names that the inputs which are fed have in the whole graph."""
        return [value.name for value, source in zip(self.graph.inputs, self.sources, strict=True) if source.is_fed]

    def lower(self, sizes: Sequence[int]) -> tuple[LoweredGraph, list[Variable]]:
        """The nodes for a piece of these sizes, and the data that stands for each input that is fed."""
        lowered = LoweredGraph(HOST)
        data: list[Variable] = []
        replay = _AsInferred(lowered, (), {str(piece_dim(cut)): size for cut, size in enumerate(sizes)})
        for value, source in zip(self.graph.inputs, self.sources, strict=True):
            meta = replay.meta_of(value)
            new = Operand(lowered, "", meta) if source.constant is None else lowered.constant(source.constant)
            if source.is_fed:
                data.append(Variable(lowered, str(len(data)), meta, "data"))
                new = Leaf(lowered, "", meta, data[-1])
            new._name, new.known_zero, replay.values[value] = value.name, source.known_zero, new
        for node, lowered.owner, names in zip(self.graph.nodes, self.owners, self.names, strict=True):
            replay.add(node)
            for value, name in zip(node.all_results(), names, strict=True):
                replay.values[value]._name = name
        lowered.fetches = list(map(replay.value_of, self.graph.outputs))
        return lowered, data


class _AsInferred(Replay):
    """One new node for each old one. What the op said of its dims tells the shapes, also for a fused group."""

    builder: LoweredGraph

    def meta_of(self, value: Operand) -> TensorMeta:
        return TensorMeta(substitute_shape(value.shape, self.sizes), value.dtype)

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        metas = tuple(tuple(map(self.meta_of, group)) for group in node.results)
        return self.builder.append(node.schema, operands, attrs, metas).results


def piece_graph(
    nodes: Iterable[CutNode], outputs: Sequence[Operand], constant_bytes: int = -1
) -> tuple[PieceGraph, list[tuple[Operand, Cuts]]]:
    """The graph, and what each of its feeds is a piece of. It holds the uncut constants of up to `constant_bytes`."""
    tracer = Tracer()
    # A value may be cut for one node, and read whole by another.
    inputs: dict[tuple[Operand, Cuts], Operand] = {}
    made: dict[tuple[Operand, Cuts], Operand] = {}
    read: set[Operand] = set()
    originals: dict[Node | None, LoweredNode] = {}

    def meta_of(value: Operand, cuts: Cuts) -> TensorMeta:
        dims = zip(value.shape, cuts, strict=True)
        return TensorMeta(tuple(size if cut is None else piece_dim(cut) for size, cut in dims), value.dtype)

    def operand_for(value: Operand, cuts: Cuts) -> Operand:
        if (value, cuts) in made:
            return made[value, cuts]
        return inputs.setdefault((value, cuts), tracer.input(value.name, meta_of(value, cuts)))

    for node, labels, input_cuts, output_cuts in nodes:
        operands = regrouped(map(operand_for, node.all_operands(), input_cuts), node.operands)
        metas = list(map(meta_of, node.all_results(), output_cuts))
        with building(tracer, node.origin):
            attrs = labels.attrs_for(node, [*(x.meta for group in operands for x in group), *metas])
            results = sum(tracer.emit(node.schema, operands, attrs, regrouped(metas, node.results)), ())
        made.update(zip(zip(node.all_results(), output_cuts, strict=True), results, strict=True))
        copy = results[0].producer
        assert copy
        read.update(copy.read_operands())
        originals[copy] = node
    tracer.close()
    by_value = {value: new for (value, _), new in made.items()}
    graph = Graph(tracer, list(inputs.values()), [by_value[value] for value in outputs])
    sources = []
    for (value, cuts), new in inputs.items():
        is_held = size_in_bytes(value) <= constant_bytes and set(cuts) <= {None}
        constant = value.constant_value if is_held else None
        sources.append(_Source(new in read and constant is None, constant, value.known_zero))
    old = [originals[node] for node in graph.nodes]
    names = [[value.name for value in node.all_results()] for node in old]
    fed = [key for key, source in zip(inputs, sources, strict=True) if source.is_fed]
    return PieceGraph(graph, sources, [_bare(node.owner) for node in old], names), fed


def _bare(owner: Node) -> Node:
    bare = Node(owner.schema, (), {}, owner.origin)
    # Equal graphs then pickle alike, and find the plans that a worker has made before.
    bare.serial = 0
    return bare
