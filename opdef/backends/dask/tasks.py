"""Writes the Dask graph of a run."""

from __future__ import annotations

import functools
import itertools
import operator
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import distributed
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from opdef.backends.dask.cutting import Chunks, Cut, Layout, chunks_of
from opdef.backends.dask.moving import move
from opdef.backends.dask.planning import BlockStep, DaskPlan
from opdef.backends.dask.shipping import Parcel
from opdef.backends.dask.staging import Stage
from opdef.core.call import call_named
from opdef.core.devices import Array
from opdef.core.dtypes import DType
from opdef.core.labels import Combine
from opdef.core.operand import Operand
from opdef.core.pieces import Notice
from opdef.eager.tensor import to_tensor

Key: TypeAlias = tuple[Any, ...]
Tasks: TypeAlias = dict[Key, tuple[Any, ...]]
Index: TypeAlias = tuple[int, ...]
# How many partial results one task combines.
_FAN_IN = 4


Notices: TypeAlias = dict[Hashable, Notice]


class TaskGraph:
    """A Dask array for each value that a stage stores."""

    def __init__(self, plan: DaskPlan, leaves: Mapping[Operand, Array], returns_warnings: bool) -> None:
        """Without `returns_warnings`, nobody waits for the tasks, and they warn by themselves."""
        self._plan, self._returns_warnings = plan, returns_warnings
        self._arrays: dict[Operand, Array] = dict(leaves)
        self._rechunked: dict[tuple[Operand, Chunks], Array] = {}
        self.notices: list[Array] = []
        """For each stage, an array whose one chunk is its `Notices`."""
        for stage, step in plan.steps:
            if step:
                self._add_blocks(stage, step)
            else:
                self._add_move(stage)

    def array(self, value: Operand, layout: Layout | None = None) -> Array:
        source = self._arrays[value]
        if layout is None and isinstance(source, da.Array):
            return source
        chunks = chunks_of(value, layout or (None,) * value.ndim)
        if (value, chunks) not in self._rechunked:
            # A name made from the contents would cost a pass over them.
            cut = source.rechunk(chunks) if isinstance(source, da.Array) else da.from_array(source, chunks, name=False)
            self._rechunked[value, chunks] = cut
        return self._rechunked[value, chunks]

    def _add_move(self, stage: Stage) -> None:
        (node,) = stage.nodes
        placement = self._plan.placements[node]
        operands = list(map(self.array, node.all_operands(), placement.inputs))
        results = move(node, operands, self._plan.block_sizes.usual)
        for value, layout, array in zip(node.all_results(), placement.outputs, results, strict=True):
            self._arrays[value] = array.rechunk(chunks_of(value, layout))

    def _add_blocks(self, stage: Stage, step: BlockStep) -> None:
        parcel = Parcel(step.runner, step.schemas)
        if self._plan.resources.is_cluster:
            parcel.pack()
        name = f"opdef_{stage.nodes[0].owner.schema.type}-{uuid.uuid4().hex}"
        inputs = [(self.array(value, layout), layout) for value, layout in step.inputs]
        spans = [list(itertools.pairwise(itertools.accumulate(cut.sizes, initial=0))) for cut in stage.grid]
        tasks: Tasks = {}
        for index in itertools.product(*(range(len(cut.sizes)) for cut in stage.grid)):
            held = [range(*span[position]) for span, position in zip(spans, index, strict=True)]
            run = functools.partial(_run_block, parcel, held, None if self._returns_warnings else name)
            tasks[(name, *index)] = (run, *((x.name, *_within(stage.grid, index, layout)) for x, layout in inputs))
        graph = HighLevelGraph.from_collections(name, tasks, [array for array, _ in inputs])
        self._add_results(stage, step, graph, list(tasks))

    def _add_results(self, stage: Stage, step: BlockStep, graph: HighLevelGraph, keys: list[Key]) -> None:
        entries = [
            _Entry(layout, functools.partial(_combined, combine), chunks_of(value, layout), value.dtype)
            for value, (layout, combine) in zip(stage.outputs, step.outputs, strict=True)
        ]
        entries += [_Entry((), _merged, (), np.dtype(object))] if self._returns_warnings else []
        # Entries that keep the same cuts, such as a loss and all gradients of parameters, share one tree.
        groups: defaultdict[Layout, dict[int, _Entry]] = defaultdict(dict)
        for position, entry in enumerate(entries):
            groups[tuple(cut for cut in stage.grid if cut in entry.layout)][position] = entry
        arrays = {}
        for kept, group in groups.items():
            parts = defaultdict(list)
            for key in keys:
                parts[_within(stage.grid, key[1:], kept)].append(key)
            layer, folded, roots = _folded(graph, parts, {position: entry.fold for position, entry in group.items()})
            for position, entry in group.items():
                name, pick = f"opdef_result-{uuid.uuid4().hex}", operator.itemgetter(position)
                tasks = {(name, *_within(kept, index, entry.layout)): (pick, root) for index, root in roots.items()}
                meta = np.empty((0,) * len(entry.chunks), entry.dtype)
                arrays[position] = da.Array(_with_layer(folded, name, tasks, layer), name, entry.chunks, meta=meta)
        self._arrays.update({value: arrays[position] for position, value in enumerate(stage.outputs)})
        self.notices += [arrays[len(stage.outputs)]] if self._returns_warnings else []


class _Entry(NamedTuple):
    """One position in the results of a stage's tasks."""

    layout: Layout
    fold: Callable[..., Any]
    """Makes one from those of several blocks."""
    chunks: Chunks
    dtype: DType


def _within(grid: Sequence[Cut | None], index: Sequence[int], layout: Layout) -> Index:
    """The chunk of a value that belongs to a block of the grid."""
    return tuple(index[grid.index(cut)] if cut else 0 for cut in layout)


def _with_layer(graph: HighLevelGraph, name: str, tasks: Tasks, source: str) -> HighLevelGraph:
    return HighLevelGraph({**graph.layers, name: tasks}, {**graph.dependencies, name: {source}})


def _folded(
    graph: HighLevelGraph, parts: Mapping[Index, list[Key]], folds: Mapping[int, Callable[..., Any]]
) -> tuple[str, HighLevelGraph, dict[Index, Key]]:
    """A tree that folds each list of keys into one. Returns the layer that has the roots, its graph, and the roots."""
    (source, *_), *others = next(iter(parts.values()))
    if not others:
        return source, graph, {index: key for index, (key,) in parts.items()}
    name, fold = f"opdef_combine-{uuid.uuid4().hex}", functools.partial(_fold_entries, folds)
    tasks: Tasks = {}

    def add(*keys: Key) -> Key:
        tasks[key := (name, len(tasks))] = (fold, *keys)
        return key

    roots = {}
    for index, keys in parts.items():
        # Each block's entries are taken out first, so that its large results need not wait for other blocks.
        level = list(map(add, keys))
        while level[1:]:
            level = [add(*level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
        roots[index] = level[0]
    return name, _with_layer(graph, name, tasks, source), roots


def _fold_entries(folds: Mapping[int, Callable[..., Any]], *results: Any) -> dict[int, Any]:
    return {at: fold(*(one[at] for one in results)) if results[1:] else results[0][at] for at, fold in folds.items()}


def _run_block(parcel: Parcel, held: list[range], warns_as: str | None, *blocks: Any) -> tuple[Any, ...]:
    results, notices = parcel.open().run(held, blocks)
    for key, notice in notices.items() if warns_as else ():
        if next(_times_warned(warns_as, key)) == 0:
            distributed.warn(notice.warning())
    return (*results, notices)


@functools.lru_cache(1024)
def _times_warned(*_key: Hashable) -> itertools.count[int]:
    return itertools.count()


def _combined(combine: Combine | None, *parts: NDArray[Any]) -> NDArray[Any]:
    assert combine is not None
    if combine.op is None:
        return parts[0]
    # A sum widens small integers and bool.
    return np.asarray(call_named(combine.op, to_tensor(np.stack(parts)), axis=0, **combine.attrs).numpy()).astype(
        parts[0].dtype, copy=False
    )


def _merged(*parts: Notices) -> Notices:
    """Of each node's warnings, that of the earliest block."""
    return functools.reduce(operator.or_, reversed(parts))
