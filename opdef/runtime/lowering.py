"""Lowering: replays the part of a program that a run needs, with the sizes that it is fed."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from opdef.core.attr_types import dim_names
from opdef.core.call import apply_op
from opdef.core.devices import Device
from opdef.core.dims import is_symbol, names_in
from opdef.core.errors import NotFoundError, PreconditionNotMetError
from opdef.core.meta import TensorMeta, is_concrete, substitute_shape, unify_shapes
from opdef.core.node import Node, ancestors, metas_of, updates_behind
from opdef.core.operand import Operand
from opdef.core.slots import Slots
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature, bind_dims
from opdef.runtime.lowered import UNKNOWN_DIM, Leaf, LoweredGraph, inherit_name


def lower(
    program: Program, fetches: Sequence[Variable], feeds: Mapping[Variable, FeedSignature], place: Device
) -> LoweredGraph:
    replay = _Replay(feeds, place)
    # Nodes needed only for their shapes are inferred too, so that bad feeds never go unnoticed.
    ops = ancestors(fetches, program.global_block()._dependencies)
    for op in ops:
        replay.add(op)
    graph = replay.graph
    graph.fetches = [replay.value_of(variable) for variable in fetches]
    if any(slot.updates for schema in {op.schema for op in ops} for slot in schema.outputs):
        graph.updates = {old.name: replay.value_of(new) for old, new in updates_behind(fetches).items()}
    graph.drop_dead_nodes()
    replay.check_everything_is_known()
    return graph


class _Replay:
    def __init__(self, feeds: Mapping[Variable, FeedSignature], place: Device) -> None:
        self.graph = LoweredGraph(place)
        self._feeds = feeds
        self._sizes = bind_dims(feeds)
        self._values: dict[Operand, Operand] = {}
        self._unfed: dict[Operand, str] = {}
        self._has_open_dims = False
        self._inferred: dict[object, Slots[TensorMeta]] = {}

    def value_of(self, variable: Operand) -> Operand:
        if variable not in self._values:
            assert isinstance(variable, Variable)
            feed = self._feeds.get(variable)
            shape = feed.shape if feed else substitute_shape(variable.shape, self._sizes)
            source = variable.stored if variable.stored and variable.kind == "constant" else variable
            self._values[variable] = leaf = Leaf(self.graph, variable.name, TensorMeta(shape, variable.dtype), source)
            if variable.kind == "data" and not feed:
                self._unfed[leaf] = repr(variable.name)
        return self._values[variable]

    def add(self, op: Node) -> None:
        operands = tuple([tuple(map(self.value_of, group)) for group in op.operands])
        # Most nodes of a long program repeat an earlier one's op and shapes, and need no inference of their own.
        plain = not op.attrs and not any(value.known_zero for group in operands for value in group)
        key = (op.schema, metas_of(operands), metas_of(op.results)) if plain else None
        if key not in self._inferred:
            source = "its InferShape function"
            self.graph.on_behalf_of(op, source, functools.partial(self._infer_and_add, op, operands, key))
            return
        self.graph.owner = op
        results = self.graph.append(op.schema, operands, op.attrs, self._inferred[key]).results
        for variables, values in zip(op.results, results, strict=True):
            for variable, value in zip(variables, values, strict=False):
                self._values[variable] = inherit_name(value, variable)

    def _infer_and_add(self, op: Node, operands: Slots[Operand], key: object) -> None:
        attrs = {name: op.schema.attrs[name].sized(value, self._sizes) for name, value in op.attrs.items()}
        node_count = len(self.graph.nodes)
        results = apply_op(op.schema, operands, attrs)
        for variables, values in zip(op.results, results, strict=True):
            if variables and len(variables) != len(values):
                raise PreconditionNotMetError("the number of outputs depends on the sizes that are fed")
            for variable, value in zip(variables, values, strict=False):
                self._check_against_declared(variable, value)
                self._values[variable] = inherit_name(value, variable)
        shapes = [value.shape for group in (*operands, *results) for value in group]
        if not all(map(is_concrete, shapes)) or dim_names(tuple(attrs.values())):
            self._has_open_dims = True
        elif key is not None and len(self.graph.nodes) == node_count + 1:
            self._inferred[key] = metas_of(results)

    def _check_against_declared(self, variable: Operand, value: Operand) -> None:
        """Later attrs may have copied the variable's symbolic shape, so it must come true."""
        if value.meta == variable.meta:
            return
        for declared, size in zip(variable.shape, value.shape, strict=False):
            if is_symbol(declared) and isinstance(size, int):
                self._sizes.setdefault(str(declared), size)
        expected = TensorMeta(substitute_shape(variable.shape, self._sizes), variable.dtype)
        if value.dtype != expected.dtype or unify_shapes(expected.shape, value.shape) is None:
            raise PreconditionNotMetError(
                f"{variable.name!r} was inferred as {variable.meta}, which these feeds make {expected}, "
                f"but with their sizes it is inferred as {value.meta}"
            )

    def check_everything_is_known(self) -> None:
        """Data may go unfed, and dims without a size, only behind nodes that do not run."""
        readers = self.graph.readers() if self._unfed else {}
        if missing := [name for leaf, name in self._unfed.items() if leaf in readers]:
            raise NotFoundError(f"the fetches need a feed for {', '.join(missing)}")
        for node in self.graph.nodes if self._has_open_dims else ():
            dims = [dim for value in (*node.all_operands(), *node.all_results()) for dim in value.shape]
            names = sorted(names_in(dims) | dim_names(tuple(node.attrs.values())))
            if any(name.startswith(UNKNOWN_DIM) for name in names):
                error = PreconditionNotMetError("InferShape left a dim unknown although every size is known")
                raise error.at(node.schema.type, node.origin)
            if names:
                message = f"no feed gives a size to dim {', '.join(names)}; feed data that has it"
                raise NotFoundError(message).at(node.schema.type, node.origin)
