"""The closed graph: a piece of computation as a value, traced from a function and replayed into any builder."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opdef.core import trees
from opdef.core.attr_types import HoldsDims, attr_identity, dim_names
from opdef.core.call import builder_of, expand_composite, promoted
from opdef.core.dims import DimLike, is_symbol, names_in
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError
from opdef.core.inference import infer
from opdef.core.literals import to_array
from opdef.core.meta import UNKNOWN, TensorMeta, substitute_shape, unify_shapes
from opdef.core.node import Builder, Node, ancestors, building, imposed_origin, metas_of
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slots
from opdef.core.tracing import Tracer


class Graph(HoldsDims):
    """Nodes that compute outputs from inputs and constants alone. It never changes.

    Two graphs are equal if they do the same, whatever their values are named and wherever they were written.
    Make one with `trace` or `Graph.between`.

    Attributes:
        nodes: In an order in which they can run. The outputs need every one.
        cache: What has been derived from the graph, such as its plans, and is freed with it.
    """

    def __init__(self, tracer: Tracer, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)
        self._nodes = tuple(ancestors(outputs, tracer.dependencies))
        self._own_dims = frozenset(tracer.dim_sources)
        self.cache: dict[object, Any] = {}

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return self._inputs

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self._nodes

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return self._outputs

    @classmethod
    def between(cls, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Graph:
        """The nodes that lead from some values of a program or a graph to others."""
        given = set(inputs)

        def follow(node: Node) -> list[Operand]:
            return [value for value in outputs[0].builder.dependencies(node) if value not in given]

        nodes = ancestors([value for value in outputs if value not in given], follow)
        return _traced_again(inputs, nodes, outputs, {})

    def __call__(self, *operands: Operand) -> list[Operand]:
        """Build the nodes again on operands that have the inputs' shapes and dtypes."""
        return self.replay(operands, self.sizes_for([value.meta for value in operands]))

    def replay(self, operands: Sequence[Operand], sizes: Mapping[str, DimLike] | None = None) -> list[Operand]:
        """As a call, but the caller vouches that the nodes mean the same for the shapes of these operands."""
        builder = builder_of(operands)
        values = zip(self.inputs, map(builder.adopt, operands), strict=True)
        return Replay(builder, values, sizes).run(self.nodes, self.outputs)

    def with_composites_opened(self) -> Graph:
        """The graph with each op that has a composite and no GradOpMaker written out, one level deep."""
        if all(node.schema.grad_maker or not node.schema.composite for node in self.nodes):
            return self
        return _traced_again(self.inputs, self.nodes, self.outputs, {}, _Opening)

    def sizes_for(self, given: Sequence[TensorMeta]) -> dict[str, DimLike]:
        """What the dim names of the inputs stand for in a call. One that provably does not fit is refused."""
        if len(given) != len(self.inputs):
            raise InvalidArgumentError(f"it takes {len(self.inputs)} tensors, but {len(given)} were given")
        sizes: dict[str, DimLike] = {}
        for value, meta in zip(self.inputs, given, strict=True):
            for dim, size in zip(value.shape, meta.shape, strict=False):
                if is_symbol(dim):
                    sizes.setdefault(str(dim), size)
        for value, meta in zip(self.inputs, given, strict=True):
            if value.dtype != meta.dtype or unify_shapes(substitute_shape(value.shape, sizes), meta.shape) is None:
                raise InvalidArgumentError(f"it takes {value.name!r} as {value.meta}, but {meta} was given")
        return {name: size for name, size in sizes.items() if size != name}

    def infer(self, given: Sequence[TensorMeta]) -> list[TensorMeta]:
        """The outputs of a call. A dim that only the graph's own nodes decide is unknown."""
        sizes = self.sizes_for(given)
        metas = []
        for value in self.outputs:
            dims = zip(value.shape, substitute_shape(value.shape, sizes), strict=True)
            shape = tuple(UNKNOWN if self._own_dims & names_in([dim]) else size for dim, size in dims)
            metas.append(TensorMeta(shape, value.dtype))
        return metas

    @functools.cached_property
    def used_inputs(self) -> tuple[bool, ...]:
        """For each input, whether the outputs need it."""
        used = {*self.outputs, *(value for node in self.nodes for value in node.all_operands())}
        return tuple(value in used for value in self.inputs)

    def sources(self, differentiable: bool = False) -> list[frozenset[int]]:
        """For each output, the positions of the inputs that it needs, or of those that its gradient can reach."""
        found = {value: frozenset([at]) for at, value in enumerate(self.inputs)}

        def behind(values: Sequence[Operand]) -> frozenset[int]:
            followed = (value for value in values if not differentiable or is_differentiable(value.dtype))
            return frozenset().union(*(found.get(value, ()) for value in followed))

        for node in self.nodes:
            if node.schema.traits.differentiable or not differentiable:
                results = node.all_results()
                read = node.read_operands() if differentiable else results[0].builder.dependencies(node)
                found.update(dict.fromkeys(results, behind(read)))
        return [behind([value]) for value in self.outputs]

    @functools.cached_property
    def is_pure(self) -> bool:
        return all(node.is_pure for node in self.nodes)

    @functools.cached_property
    def depth(self) -> int:
        """How deeply graphs are nested in it, itself included."""
        return 1 + max((graph.depth for node in self.nodes for graph in node.bodies().values()), default=0)

    @functools.cached_property
    def dim_names(self) -> frozenset[str]:
        """The symbolic dims that it takes from what surrounds it."""
        in_attrs = dim_names(tuple(value for node in self.nodes for value in node.attrs.values()))
        return in_attrs.union(names_in(dim for value in self.inputs for dim in value.shape)) - self._own_dims

    def with_sizes(self, sizes: Mapping[str, DimLike]) -> Graph:
        if self.dim_names.isdisjoint(sizes):
            return self
        return _traced_again(self.inputs, self.nodes, self.outputs, sizes)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._structure == other._structure)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(str(value.meta) for value in side) for side in (self.inputs, self.outputs))
        return f"<Graph of {len(self.nodes)} ops: ({inputs}) -> ({outputs})>"

    def __deepcopy__(self, memo: object) -> Graph:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Flat lists, where pickle would recurse along the graph."""
        values, rows, outputs = self._numbered()
        leaves = [(value.name, value.meta, value.constant_value) for value in values]
        nodes = [
            (node.schema, row, dict(node.attrs), metas_of(node.results), node.origin)
            for node, row in zip(self.nodes, rows, strict=True)
        ]
        return _unpickled, (leaves, len(self.inputs), nodes, outputs, sorted(self._own_dims))

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._structure)

    @functools.cached_property
    def _structure(self) -> tuple[object, ...]:
        values, rows, outputs = self._numbered()
        arrays = (value.constant_value for value in values)
        contents = tuple(None if array is None else hashlib.sha256(array.tobytes()).digest() for array in arrays)
        nodes = tuple((node.schema, *map(attr_identity, node.attrs.items())) for node in self.nodes)
        return tuple(value.meta for value in values), contents, nodes, tuple(rows), outputs

    def _numbered(self) -> tuple[list[Operand], list[tuple[tuple[int, ...], ...]], tuple[int, ...]]:
        """The inputs and constants, then the numbers of each node's operands and of the outputs. Results follow."""
        read = [*(value for node in self.nodes for value in node.all_operands()), *self.outputs]
        leaves = list(dict.fromkeys([*self.inputs, *(value for value in read if value.producer is None)]))
        results = (value for node in self.nodes for value in node.all_results())
        numbers = {value: number for number, value in enumerate(itertools.chain(leaves, results))}
        rows = [tuple(tuple(numbers[value] for value in group) for group in node.operands) for node in self.nodes]
        return leaves, rows, tuple(numbers[value] for value in self.outputs)


class _Opening(Replay):
    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        schema = node.schema
        if schema.grad_maker or not schema.composite:
            return super().apply(node, operands, attrs)
        return expand_composite(self.builder, schema, promoted(schema, operands), attrs, infer(schema, operands, attrs))


def _unpickled(leaves: list[Any], input_count: int, nodes: list[Any], outputs: list[int], own: list[str]) -> Graph:
    tracer = Tracer()
    values = [tracer.input(name, meta) if array is None else tracer.constant(array) for name, meta, array in leaves]
    for schema, row, attrs, metas, origin in nodes:
        with building(tracer, origin):
            results = tracer.emit(schema, tuple(tuple(values[at] for at in group) for group in row), attrs, metas)
        for value in itertools.chain(*results):
            values.append(value)
            for name in names_in(value.shape).intersection(own):
                tracer.dim_sources.setdefault(name, value)
    tracer.close()
    return Graph(tracer, values[:input_count], [values[at] for at in outputs])


class Parameter(NamedTuple):
    """An argument of a traced function, where more is known of it than its `TensorMeta`."""

    name: str
    meta: TensorMeta
    is_weak: bool = False


class Trace(NamedTuple):
    graph: Graph
    """Its inputs are the function's arguments, and then one for each captured operand."""
    captured: list[Operand]
    """The operands that the function closed over."""


def trace(function: Callable[..., Any], arguments: Sequence[TensorMeta | Parameter]) -> Trace:
    """Call `function` once, on stand-ins for tensors, and record how its results follow from them.

    It may return a tensor, or several in tuples, lists and dicts.
    """
    return _trace(Tracer(writable=True), function, arguments)


def _trace(tracer: Tracer, function: Callable[..., Any], arguments: Sequence[TensorMeta | Parameter]) -> Trace:
    inputs = [
        tracer.input(*given) if isinstance(given, Parameter) else tracer.input(f"arg_{position}", given)
        for position, given in enumerate(arguments)
    ]
    try:
        with building(tracer, imposed_origin()):
            outputs = [as_output(tracer, leaf) for leaf in trees.flatten(function(*inputs))[0]]
        if writes := tracer.writes:
            inputs, outputs = list(map(writes.as_given, inputs)), writes.without_copies(outputs)
        stand_ins = tracer.captured
    finally:
        tracer.close()
    graph = Graph(tracer, [*inputs, *stand_ins.values()], outputs)
    used = dict(itertools.compress(stand_ins.items(), graph.used_inputs[len(inputs) :])) if stand_ins else {}
    return Trace(graph if len(used) == len(stand_ins) else Graph(tracer, [*inputs, *used.values()], outputs), [*used])


def as_output(builder: Builder, leaf: Any) -> Operand:
    if isinstance(leaf, Operand):
        return builder.adopt(leaf)
    return builder.constant(to_array(leaf, "what the function returned"))


def _traced_again(
    inputs: Sequence[Operand],
    nodes: Sequence[Node],
    outputs: Sequence[Operand],
    sizes: Mapping[str, DimLike],
    replay: type[Replay] = Replay,
) -> Graph:
    def function(*operands: Operand) -> list[Operand]:
        return replay(builder_of([]), zip(inputs, operands, strict=True), sizes).run(nodes, outputs)

    with building(None):
        return _trace(
            Tracer(),
            function,
            [Parameter(x.name, TensorMeta(substitute_shape(x.shape, sizes), x.dtype)) for x in inputs],
        ).graph


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, where it cannot see how its operands were made, nor that two are the same.

    A `gradients` call inside it therefore gives partial derivatives, whatever surrounds the call. Its operands cannot
    be written to, so `x += y` binds the name anew.
    """
    leaves, structure = trees.flatten(args)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Operand)]
    operands = [leaves[at] for at in places]
    returned: list[Any] = []

    def on_stand_ins(*stand_ins: Operand) -> list[Operand]:
        for at, value in zip(places, stand_ins, strict=True):
            leaves[at] = value
        returned.extend(trees.flatten(function(*trees.unflatten(structure, leaves))))
        return [leaf for leaf in returned[0] if isinstance(leaf, Operand)]

    graph, captured = _trace(Tracer(), on_stand_ins, [Parameter(value.name, value.meta) for value in operands])
    results = iter(graph.replay([*operands, *captured]))
    return trees.unflatten(returned[1], [next(results) if isinstance(leaf, Operand) else leaf for leaf in returned[0]])
