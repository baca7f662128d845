"""A stage as workers get it, and the local plan that runs it on one block."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opdef.backends.dask.cutting import Layout, Placement
from opdef.backends.dask.staging import Stage
from opdef.core.devices import HOST
from opdef.core.errors import InvalidArgumentError
from opdef.core.flags import Flags, flags
from opdef.core.jit import planning_for
from opdef.core.labels import batch_shape
from opdef.core.locks import new_lock
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand
from opdef.core.pieces import Notice, running_piece
from opdef.core.threads import limit_blas_threads
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature, prepare_feed
from opdef.runtime.lowered import LoweredGraph, LoweredNode
from opdef.runtime.passes import NO_EFFORT, Effort, run_passes
from opdef.runtime.passes.constants import Folding
from opdef.runtime.peaks import plan_within_bounds
from opdef.runtime.piece_graph import CutNode, Cuts, PieceGraph, piece_dim, piece_graph
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan
from opdef.runtime.scope import Scope

# Constants up to this size travel with each task, where the passes can see their values.
_MAX_CARRIED_BYTES = 2**12
_MAX_PLANS = 32


class Work(NamedTuple):
    """What a worker needs to run a stage on any of its blocks."""

    piece: PieceGraph
    flags: Flags
    optimize: bool
    blocks: int

    def batches(self, held: Sequence[range]) -> dict[int, list[range]]:
        """Which entries of the batch a block holds, for messages about a matrix."""
        ranges = {piece_dim(cut): indices for cut, indices in enumerate(held)}
        found = {}
        for node in reversed(self.piece.graph.nodes):
            for slot, group in zip(node.schema.outputs, node.results, strict=True):
                for value in group if slot.pattern and slot.pattern.core else ():
                    dims = batch_shape(slot.pattern, value.shape)
                    found[len(dims)] = [range(dim) if isinstance(dim, int) else ranges[dim] for dim in dims]
        return found


def work_of(
    stage: Stage, placements: Mapping[LoweredNode, Placement], run_flags: Flags, optimize: bool
) -> tuple[Work, list[tuple[Operand, Layout]]]:
    """The work, and the value and layout behind each of its inputs."""

    def numbered(layouts: list[Layout]) -> list[Cuts]:
        return [tuple(cut and stage.grid.index(cut) for cut in layout) for layout in layouts]

    placed = ((node, placements[node]) for node in stage.nodes)
    nodes = (CutNode(node, how.labels, numbered(how.inputs), numbered(how.outputs)) for node, how in placed)
    piece, fed = piece_graph(nodes, stage.outputs, _MAX_CARRIED_BYTES)
    inputs = [(value, tuple(None if cut is None else stage.grid[cut] for cut in cuts)) for value, cuts in fed]
    return Work(piece, run_flags, optimize, math.prod(len(cut.sizes) for cut in stage.grid)), inputs


class BlockRunner:
    """Runs a stage in one process, with a plan for each size of block."""

    _planning = new_lock()

    def __init__(self, work: Work) -> None:
        self.work = work
        self._cached_plan = functools.lru_cache(_MAX_PLANS)(self._make_plan)

    def plan_for(self, sizes: tuple[int, ...]) -> tuple[Plan, list[Variable]]:
        with self._planning, flags(**self.work.flags._asdict()):
            return self._cached_plan(sizes)

    def _make_plan(self, sizes: tuple[int, ...]) -> tuple[Plan, list[Variable]]:
        data: list[Variable] = []

        def lowered() -> LoweredGraph:
            graph, data[:] = self.work.piece.lower(sizes)
            return graph

        def planned(graph: LoweredGraph, effort: Effort) -> Plan:
            # Every worker chooses the same kernels, so a block that is computed again comes out the same.
            with planning_for(self.work.blocks) as count:
                run_passes(graph, effort, Folding(), count)
            return make_plan(graph, {x: FeedSignature(x.shape, HOST) for x in data}, return_numpy=True)

        return plan_within_bounds(lowered, planned) if self.work.optimize else planned(lowered(), NO_EFFORT), data

    def run(self, held: Sequence[range], blocks: Sequence[Any]) -> tuple[list[NDArray[Any]], dict[Any, Notice]]:
        """The outputs for the block that holds these indices of the grid's dims, and the warnings."""
        work, (plan, data) = self.work, self.plan_for(tuple(map(len, held)))
        inputs = zip(work.piece.feed_names, data, blocks, strict=True)
        feeds = {x.name: _checked(name, x, block) for name, x, block in inputs}
        with (
            flags(**work.flags._asdict()),
            limit_blas_threads(work.flags.num_threads or 1),
            running_piece(range(0)) as piece,
        ):
            piece.batches = work.batches(held)
            return plan.run(feeds, Scope(), work.flags.check_nan_inf), piece.warnings


def _checked(name: str, data: Variable, block: Any) -> NDArray[Any]:
    """Dask takes an array's word for the shape and dtype of its chunks. Compiled kernels must not."""
    array: NDArray[Any] = prepare_feed(Variable(data.builder, name, data.meta, "data"), block, HOST)[0]
    if array.shape != data.shape:
        found = TensorMeta(array.shape, array.dtype)
        raise InvalidArgumentError(f"a chunk of {name!r} is {found}, but its Dask array says that it is {data.meta}")
    return array
