"""A stage as workers get it, and the local plan that runs it on one block."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opdef.backends.dask.cutting import Layout, Placement
from opdef.backends.dask.staging import Stage
from opdef.core.devices import HOST
from opdef.core.errors import InvalidArgumentError
from opdef.core.flags import Flags, flags
from opdef.core.jit import planning_for
from opdef.core.locks import new_lock
from opdef.core.meta import TensorMeta
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.pieces import running_piece
from opdef.core.rows import batch_shape
from opdef.core.slots import Slots
from opdef.core.threads import limit_blas_threads
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature, prepare_feed
from opdef.runtime.lowered import Leaf, LoweredGraph, LoweredNode, size_in_bytes
from opdef.runtime.passes import NO_EFFORT, Effort, run_passes
from opdef.runtime.passes.constants import Folding
from opdef.runtime.peaks import plan_within_bounds
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan
from opdef.runtime.scope import Scope

# Constants up to this size travel with each task, where the passes can see their values.
_MAX_CARRIED_BYTES = 2**12
_MAX_PLANS = 32


class Value(NamedTuple):
    name: str
    meta: TensorMeta
    axes: tuple[int | None, ...]
    """For each dim, the dim of the grid that cuts it."""
    known_zero: bool
    constant: NDArray[Any] | None

    def in_block(self, sizes: Sequence[int]) -> TensorMeta:
        shape = (size if axis is None else sizes[axis] for axis, size in zip(self.axes, self.meta.shape, strict=True))
        return TensorMeta(tuple(shape), self.meta.dtype)


class Part(NamedTuple):
    """A node, with positions in the recipe's values for its operands and results."""

    node: Node
    owner: Node
    operands: Slots[int]
    results: Slots[int]
    resized: Sequence[str]


@dataclass(eq=False)
class Recipe:
    """A stage with no reference to its program, so that it can be pickled by itself."""

    flags: Flags
    optimize: bool
    blocks: int
    values: list[Value] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    def lower(self, sizes: Sequence[int]) -> tuple[LoweredGraph, list[Variable]]:
        """The graph for a block of these sizes, and the data that stands for each input."""
        graph = LoweredGraph(HOST)
        metas = [value.in_block(sizes) for value in self.values]
        data = {index: Variable(graph, str(index), metas[index], "data") for index in self.inputs}
        operands = []
        for index, (value, meta) in enumerate(zip(self.values, metas, strict=True)):
            # What is neither fed nor constant is only read for its shape, or is replaced by a result below.
            operand = Leaf(graph, value.name, meta, data[index]) if index in data else Operand(graph, value.name, meta)
            operands.append(operand if value.constant is None else graph.constant(value.constant))
            operands[-1]._name, operands[-1].known_zero = value.name, value.known_zero
        for part in self.parts:
            graph.owner, results = part.owner, [index for group in part.results for index in group]
            node = graph.append(
                part.node.schema,
                tuple(tuple(operands[index] for index in group) for group in part.operands),
                {**part.node.attrs, **dict.fromkeys(part.resized, metas[results[0]].shape)},
                tuple(tuple(metas[index] for index in group) for group in part.results),
            )
            for index, result in zip(results, node.all_results(), strict=True):
                result._name, operands[index] = self.values[index].name, result
        graph.fetches = [operands[index] for index in self.outputs]
        return graph, list(data.values())

    def batches(self, held: Sequence[range]) -> dict[int, list[range]]:
        """Which entries of the batch a block holds, for messages about a matrix."""
        found = {}
        for part in reversed(self.parts):
            for slot, group in zip(part.node.schema.outputs, part.results, strict=True):
                for value in (self.values[index] for index in group if slot.pattern and slot.pattern.core):
                    dims = zip(value.axes, batch_shape(slot.pattern, value.meta.shape), strict=False)
                    ranges = [range(size) if axis is None else held[axis] for axis, size in dims]
                    found[len(ranges)] = ranges
        return found


def write_recipe(
    stage: Stage, placements: Mapping[LoweredNode, Placement], run_flags: Flags, optimize: bool
) -> tuple[Recipe, list[tuple[Operand, Layout]]]:
    """The recipe, and the value and layout behind each of its inputs."""
    recipe = Recipe(run_flags, optimize, math.prod(len(cut.sizes) for cut in stage.grid))
    positions: dict[tuple[Operand, Layout], int] = {}
    results: dict[Operand, int] = {}
    inputs: dict[int, tuple[Operand, Layout]] = {}

    def position(value: Operand, layout: Layout) -> int:
        if (value, layout) not in positions:
            positions[value, layout] = len(recipe.values)
            axes = tuple(cut and stage.grid.index(cut) for cut in layout)
            constant = None if any(layout) or size_in_bytes(value) > _MAX_CARRIED_BYTES else value.constant_value
            recipe.values.append(Value(value.name, value.meta, axes, value.known_zero, constant))
        return positions[value, layout]

    def positions_of(values: Slots[Operand], layouts: list[Layout]) -> Slots[int]:
        remaining = iter(layouts)
        return tuple(tuple(position(value, next(remaining)) for value in group) for group in values)

    for node in stage.nodes:
        placement, read = placements[node], set(node.read_operands())
        operands = positions_of(node.operands, placement.inputs)
        for value, layout in zip(node.all_operands(), placement.inputs, strict=True):
            index = position(value, layout)
            if value in read and value not in results and recipe.values[index].constant is None:
                inputs[index] = value, layout
        made = positions_of(node.results, placement.outputs)
        results.update(zip(node.all_results(), (index for group in made for index in group), strict=True))
        recipe.parts.append(Part(_bare(node), _bare(node.owner), operands, made, placement.labels.resized))
    recipe.inputs, recipe.outputs = list(inputs), [results[value] for value in stage.outputs]
    return recipe, list(inputs.values())


def _bare(node: Node) -> Node:
    bare = Node(node.schema, (), dict(node.attrs), node.origin)
    # Equal stages then pickle alike, and find the plans that a worker has made before.
    bare.serial = 0
    return bare


class BlockRunner:
    """Runs a recipe in one process, with a plan for each size of block."""

    _planning = new_lock()

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._cached_plan = functools.lru_cache(_MAX_PLANS)(self._make_plan)

    def plan_for(self, sizes: tuple[int, ...]) -> tuple[Plan, list[Variable]]:
        with self._planning, flags(**self.recipe.flags._asdict()):
            return self._cached_plan(sizes)

    def _make_plan(self, sizes: tuple[int, ...]) -> tuple[Plan, list[Variable]]:
        data: list[Variable] = []

        def lowered() -> LoweredGraph:
            graph, data[:] = self.recipe.lower(sizes)
            return graph

        def planned(graph: LoweredGraph, effort: Effort) -> Plan:
            # Every worker chooses the same kernels, so a block that is computed again comes out the same.
            with planning_for(self.recipe.blocks) as count:
                run_passes(graph, effort, Folding(), count)
            return make_plan(graph, {x: FeedSignature(x.shape, HOST) for x in data}, return_numpy=True)

        return plan_within_bounds(lowered, planned) if self.recipe.optimize else planned(lowered(), NO_EFFORT), data

    def run(self, held: Sequence[range], blocks: Sequence[Any]) -> tuple[list[NDArray[Any]], dict[Any, Warning]]:
        """The outputs for the block that holds these indices of the grid's dims, and the warnings."""
        recipe, (plan, data) = self.recipe, self.plan_for(tuple(map(len, held)))
        inputs = zip(recipe.inputs, data, blocks, strict=True)
        feeds = {x.name: _checked(recipe.values[index].name, x, block) for index, x, block in inputs}
        with (
            flags(**recipe.flags._asdict()),
            limit_blas_threads(recipe.flags.num_threads or 1),
            running_piece(range(0)) as piece,
        ):
            piece.batches = recipe.batches(held)
            return plan.run(feeds, Scope(), recipe.flags.check_nan_inf), piece.warnings


def _checked(name: str, data: Variable, block: Any) -> NDArray[Any]:
    """Dask takes an array's word for the shape and dtype of its chunks. Compiled kernels must not."""
    array: NDArray[Any] = prepare_feed(Variable(data.builder, name, data.meta, "data"), block, HOST)[0]
    if array.shape != data.shape:
        found = TensorMeta(array.shape, array.dtype)
        raise InvalidArgumentError(f"a chunk of {name!r} is {found}, but its Dask array says that it is {data.meta}")
    return array
