"""Lowering: replays the part of a program that a run needs, with the sizes that it is fed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opdef.core.attr_types import dim_names
from opdef.core.call import apply_op
from opdef.core.closed import Graph
from opdef.core.devices import HOST, Device
from opdef.core.dims import DimLike, is_symbol, names_in, symbol
from opdef.core.errors import NotFoundError, PreconditionNotMetError, UnimplementedError
from opdef.core.late_dims import LEFT_UNKNOWN
from opdef.core.meta import TensorMeta, is_concrete, substitute_shape, unify_shapes
from opdef.core.node import Node, ancestors, metas_of, updates_behind
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slots
from opdef.graph.program import Program, builder_for
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature, bind_dims
from opdef.runtime.lowered import UNKNOWN_DIM, Leaf, LoweredGraph, inherit_name
from opdef.runtime.open_sizes import calls_to_check, has_open_dims
from opdef.runtime.phases import Phase


def lower(
    program: Program,
    fetches: Sequence[Variable],
    feeds: Mapping[Variable, FeedSignature],
    place: Device,
    open_dims: Mapping[str, str] = {},
) -> LoweredGraph:
    """Each of `open_dims` stays the symbol that it is mapped to, and the size that the feeds give it only stands in."""
    # Nodes needed only for their shapes are inferred too, so that bad feeds never go unnoticed.
    ops = ancestors(fetches, builder_for(program).dependencies)
    has_updates = any(slot.updates for schema in {op.schema for op in ops} for slot in schema.outputs)
    lowering = _Lowering(feeds, place, bind_dims(feeds))
    lowering.graph.stand_ins = {name: int(lowering.sizes.pop(name)) for name in set(open_dims.values())}
    lowering.sizes |= {name: symbol(same) for name, same in open_dims.items() if name != same}
    return lowering.lower(ops, fetches, updates_behind(fetches) if has_updates else {})


def lower_phase(
    phase: Phase, feeds: Mapping[Variable, FeedSignature], place: Device, sizes: Mapping[str, DimLike]
) -> tuple[LoweredGraph, dict[str, DimLike]]:
    """The graph, and `sizes` with those that its inference has added. Earlier phases' results are among `feeds`."""
    replay = _Lowering(feeds, place, sizes, phase.tells_sizes)
    return replay.lower(phase.ops, phase.results, phase.updates), replay.sizes


def lower_graph(graph: Graph) -> tuple[LoweredGraph, list[Operand]]:
    """A closed graph whose sizes are all known, for the host; and what stands for its inputs."""
    replay = _Lowering({}, HOST, {})
    for value in graph.inputs:
        data = Variable(replay.graph, value.name, value.meta, "data")
        replay.values[value] = Leaf(replay.graph, value.name, value.meta, data)
    return replay.lower(graph.nodes, graph.outputs, {}), [replay.values[value] for value in graph.inputs]


class _Lowering(Replay):
    def __init__(
        self,
        feeds: Mapping[Variable, FeedSignature],
        place: Device,
        sizes: Mapping[str, DimLike],
        tells_sizes: bool = False,
    ) -> None:
        self.graph = LoweredGraph(place)
        super().__init__(self.graph, sizes=sizes)
        self._feeds, self._tells_sizes = feeds, tells_sizes
        self._unfed: dict[Operand, str] = {}
        self._has_open_dims = False
        self._fitting: set[tuple[TensorMeta, TensorMeta]] = set()
        self._inferred: dict[object, Slots[TensorMeta]] = {}

    def lower(
        self, ops: Sequence[Node], fetches: Sequence[Operand], updates: Mapping[Operand, Operand]
    ) -> LoweredGraph:
        for op in ops:
            self.add(op)
        graph = self.graph
        graph.fetches = [self.value_of(variable) for variable in fetches]
        graph.updates = {old.name: self.value_of(new) for old, new in updates.items()}
        if graph.stand_ins:
            graph.calls_to_check = calls_to_check(graph.nodes)
        graph.drop_dead_nodes()
        self._check_everything_is_known()
        return graph

    def leaf(self, old: Operand) -> Operand:
        if not isinstance(old, Variable):
            return super().leaf(old)
        feed = self._feeds.get(old)
        shape = feed.shape if feed and not self.graph.stand_ins else substitute_shape(old.shape, self.sizes)
        source = old.stored if old.stored and old.kind == "constant" else old
        leaf = Leaf(self.graph, old.name, TensorMeta(shape, old.dtype), source)
        if old.kind == "data" and not feed:
            self._unfed[leaf] = repr(old.name)
        return leaf

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        self.graph.owner = node
        if self._is_same_call(node, operands, attrs) and not has_open_dims(node):
            return self.graph.emit(node.schema, operands, attrs, metas_of(node.results))
        # Most nodes of a long program repeat an earlier one's op and shapes, and need no inference of their own.
        plain = not attrs and not any(value.known_zero for group in operands for value in group)
        key = (node.schema, metas_of(operands)) if plain else None
        if key in self._inferred:
            return self.graph.append(node.schema, operands, attrs, self._inferred[key]).results
        for index, body in node.schema.bodies:
            if body.gradient_only:
                attrs.pop(body.name, None)
                operands = (*operands[:index], (), *operands[index + 1 :])
        node_count = len(self.graph.nodes)
        results = apply_op(node.schema, operands, attrs)
        if self.graph.dim_sources and not self._tells_sizes:
            raise UnimplementedError(
                'the size of its result depends on values, and place="dask" needs every size before a run starts; '
                'use place="cpu", or keep the shape with ops.where'
            )
        shapes = [value.shape for group in (*operands, *results) for value in group]
        if not all(map(is_concrete, shapes)) or dim_names(tuple(attrs.values())):
            self._has_open_dims = True
        elif key is not None and len(self.graph.nodes) == node_count + 1:
            self._inferred[key] = metas_of(results)
        return results

    def adopt(self, old: Operand, new: Operand) -> None:
        if new.meta != old.meta:
            self._check_against_declared(old, new)
        self.values[old] = inherit_name(new, old)

    def _check_against_declared(self, variable: Operand, value: Operand) -> None:
        """Later attrs may have copied the variable's symbolic shape, so it must come true."""
        if (variable.meta, value.meta) in self._fitting:
            return
        for declared, size in zip(variable.shape, value.shape, strict=False):
            if is_symbol(declared) and (isinstance(size, int) or self.graph.stand_ins) and declared != size:
                if str(declared) in self.graph.stand_ins:
                    raise UnimplementedError(f"dim {declared} must be {size}, and cannot be open")
                self.sizes.setdefault(str(declared), size)
        expected = TensorMeta(substitute_shape(variable.shape, self.sizes), variable.dtype)
        if value.dtype != expected.dtype or unify_shapes(expected.shape, value.shape) is None:
            raise PreconditionNotMetError(
                f"{variable.name!r} was inferred as {variable.meta}, which these feeds make {expected}, "
                f"but with their sizes it is inferred as {value.meta}"
            )
        self._fitting.add((variable.meta, value.meta))

    def _check_everything_is_known(self) -> None:
        """Data may go unfed, and dims without a size, only behind nodes that do not run."""
        readers = self.graph.readers() if self._unfed else {}
        if missing := [name for leaf, name in self._unfed.items() if leaf in readers]:
            raise NotFoundError(f"the fetches need a feed for {', '.join(missing)}")
        for node in self.graph.nodes if self._has_open_dims else ():
            dims = [dim for value in (*node.all_operands(), *node.all_results()) for dim in value.shape]
            used = names_in(dims) | dim_names(tuple(node.attrs.values()))
            names = sorted(used.difference(self.graph.dim_sources, self.graph.stand_ins))
            if any(name.startswith(UNKNOWN_DIM) for name in names):
                raise PreconditionNotMetError(LEFT_UNKNOWN).at(node.schema.type, node.origin)
            if names:
                message = f"no feed gives a size to dim {', '.join(names)}; feed data that has it"
                raise NotFoundError(message).at(node.schema.type, node.origin)
