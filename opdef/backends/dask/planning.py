"""The plan of a distributed run: which nodes run together, on which blocks."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from opdef.backends.dask.blocks import BlockRunner, work_of
from opdef.backends.dask.cutting import Chunks, Layout, block_sizes, chunks_of, place_nodes
from opdef.backends.dask.resources import Resources
from opdef.backends.dask.restating import restate
from opdef.backends.dask.shipping import schemas_used
from opdef.backends.dask.staging import Stage, find_stages
from opdef.core.devices import HOST
from opdef.core.flags import Flags
from opdef.core.labels import Combine
from opdef.core.meta import format_shape
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.graph.printing import format_node
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowered import Leaf
from opdef.runtime.lowering import lower
from opdef.runtime.passes.constants import Folding
from opdef.runtime.passes.duplicates import merge_duplicates


class BlockStep(NamedTuple):
    runner: BlockRunner
    schemas: list[OpSchema]
    inputs: list[tuple[Operand, Layout]]
    outputs: list[tuple[Layout, Combine | None]]


class DaskPlan:
    def __init__(
        self,
        program: Program,
        fetches: tuple[str, ...],
        signature: tuple[tuple[str, Chunks], ...],
        resources: Resources,
        optimize: bool,
        flags: Flags,
        *_also_depends_on: object,
    ) -> None:
        self.resources, self._optimize, self._flags = resources, optimize, flags
        given = {program.var(name): chunks for name, chunks in signature}
        feeds = {variable: FeedSignature(tuple(map(sum, chunks)), HOST) for variable, chunks in given.items()}
        self.graph = graph = lower(program, [program.var(name) for name in fetches], feeds, HOST)
        self.block_sizes = block_sizes(self._chunks_of_feeds(given), resources)
        restate(graph, self.block_sizes.most)
        if optimize and not flags.check_nan_inf:
            merge_duplicates(graph)
            Folding().fold(graph)
            merge_duplicates(graph)
        self.leaves = self._find_leaves()
        self._fed = self._chunks_of_feeds(given)
        self.placements = place_nodes(graph, self._fed, resources)
        self.steps = [(stage, self._block_step(stage)) for stage in find_stages(graph, self.placements)]
        """Each stage with what runs on its blocks, or with None if it moves data between them."""

    def _find_leaves(self) -> list[Leaf]:
        read = (*(value for node in self.graph.nodes for value in node.read_operands()), *self.graph.roots())
        return [value for value in dict.fromkeys(read) if isinstance(value, Leaf)]

    def _chunks_of_feeds(self, given: dict[Variable, Chunks]) -> dict[Operand, Chunks]:
        """Feeds that are only read for their shape count too: `zeros_like(x)` is chunked as `x` is."""
        used = (*(value for node in self.graph.nodes for value in node.all_operands()), *self.graph.roots())
        sources = {value: value.source for value in used if isinstance(value, Leaf)}
        return {value: given[x] for value, x in sources.items() if isinstance(x, Variable) and x in given}

    def _block_step(self, stage: Stage) -> BlockStep | None:
        if self.placements[stage.nodes[0]].moves:
            return None
        # Dask gives each thread a task, so a task gets more threads only where there are fewer tasks.
        threads = self._flags.num_threads or max(1, self.resources.worker_threads // _block_count(stage))
        work, inputs = work_of(stage, self.placements, self._flags._replace(num_threads=threads), self._optimize)
        outputs = {
            value: (layout, combine)
            for node, how in ((node, self.placements[node]) for node in stage.nodes)
            for value, layout, combine in zip(node.all_results(), how.outputs, how.labels.combines, strict=True)
        }
        runner = BlockRunner(work)
        return BlockStep(runner, schemas_used(runner, _largest(stage)), inputs, [outputs[x] for x in stage.outputs])

    def __str__(self) -> str:
        count, resources = len(self.steps), self.resources
        threads = f"{resources.all_threads} threads" + " of a cluster" * resources.is_cluster
        lines = [f"plan on dask: {count} stage{'s' * (count != 1)} on {threads}"]
        chunks = dict(self._fed)
        for number, (stage, step) in enumerate(self.steps, 1):
            header, *details = self._describe(stage, step, chunks)
            lines += [f"  stage {number}: {header}", *(textwrap.indent(text, "    ") for text in details)]
            for node in stage.nodes:
                made = zip(node.all_results(), self.placements[node].outputs, strict=True)
                chunks.update({value: chunks_of(value, layout) for value, layout in made})
        return "\n".join(lines)

    def _describe(self, stage: Stage, step: BlockStep | None, chunks: dict[Operand, Chunks]) -> Iterator[str]:
        if step is None:
            yield "Dask moves data between blocks"
            yield format_node(stage.nodes[0])
            return
        grid = " x ".join(str(len(cut.sizes)) for cut in stage.grid)
        yield f"{grid} blocks of up to {format_shape(_largest(stage))}" if grid else "one task"
        for value, layout in step.inputs:
            if (wanted := chunks_of(value, layout)) != chunks.get(value, chunks_of(value, (None,) * value.ndim)):
                yield f"rechunk {value.name} to {format_shape(tuple(map(max, wanted)))}"
        yield from map(str, step.runner.plan_for(_largest(stage))[0].steps)
        for value, (layout, combine) in zip(stage.outputs, step.outputs, strict=True):
            if combine and combine.op and not set(stage.grid) <= set(layout):
                yield f"combine the blocks' {value.name} by {combine.op}"


def _block_count(stage: Stage) -> int:
    return math.prod(len(cut.sizes) for cut in stage.grid)


def _largest(stage: Stage) -> tuple[int, ...]:
    return tuple(max(cut.sizes) for cut in stage.grid)
