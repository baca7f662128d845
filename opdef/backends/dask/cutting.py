"""Chooses where each node's dims are cut.

Dims that some node cuts alike form a family, which is cut in one way throughout the graph. So a feed's chunks
reach everything that is computed from it, and also the values, such as a gradient's seed, that only meet it later.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from opdef.backends.dask.moving import can_move
from opdef.backends.dask.resources import Resources
from opdef.core.cuts import Cuttable, cuttable
from opdef.core.errors import ResourceExhaustedError
from opdef.core.kernels import has_only_builtin_kernels
from opdef.core.labels import DimLabels, labels_of
from opdef.core.operand import Operand
from opdef.runtime.lowered import LoweredGraph, LoweredNode, size_in_bytes

Sizes: TypeAlias = tuple[int, ...]
Chunks: TypeAlias = tuple[Sizes, ...]
_Dim: TypeAlias = tuple[Operand, int]
# On smaller blocks, a task costs the scheduler more than the worker.
_MIN_BLOCK_BYTES = 2**22


class Cut(NamedTuple):
    """One dim of a grid of blocks."""

    sizes: Sizes
    ordinal: int
    """Tells apart the dims of one grid that are cut to the same sizes."""


Layout: TypeAlias = tuple[Cut | None, ...]


def chunks_of(value: Operand, layout: Layout) -> Chunks:
    return tuple(cut.sizes if cut else (size,) for cut, size in zip(layout, value.shape, strict=True))


def largest_block(value: Operand, chunks: Sequence[Sizes]) -> int:
    return math.prod(map(max, chunks)) * value.dtype.itemsize


class Placement(NamedTuple):
    """How a node runs: once for each block of its grid, unless it `moves` data between blocks."""

    labels: Cuttable
    inputs: list[Layout]
    outputs: list[Layout]
    grid: frozenset[Cut]
    moves: bool


class BlockSizes(NamedTuple):
    most: int
    usual: int
    """For the results that have no chunks to take over, such as a slice of a feed."""


def block_sizes(fed: Mapping[Operand, Chunks], resources: Resources) -> BlockSizes:
    given = max((largest_block(x, chunks) for x, chunks in fed.items() if _count(chunks) > 1), default=0)
    # Twice the user's size, so that a complex result keeps the chunks of a real feed.
    most = min(resources.block_bytes, max(resources.chunk_size, 2 * given))
    return BlockSizes(most, min(most, max(given, _MIN_BLOCK_BYTES)) if given else most)


def place_nodes(
    graph: LoweredGraph, fed: Mapping[Operand, Chunks], resources: Resources
) -> dict[LoweredNode, Placement]:
    """`fed` has the chunks of every feed; those of a NumPy array are its shape."""
    families, sizes = _Families(graph), block_sizes(fed, resources)
    if any(_count(chunks) > 1 for chunks in fed.values()):
        families.follow(fed)
    elif fed:
        families.share_out(max(fed, key=size_in_bytes), resources.all_threads)
    families.merge_what_is_read_whole()
    families.bound_blocks(sizes)
    placements = {node: families.placement(node) for node in graph.nodes}
    for node, placement in placements.items():
        _check_fits(node, placement, resources)
    return placements


def _count(chunks: Chunks) -> int:
    return math.prod(map(len, chunks))


class _Families:
    def __init__(self, graph: LoweredGraph) -> None:
        self._labels = {node: cuttable(node) for node in graph.nodes}
        self._leaders: dict[_Dim, _Dim] = {}
        self._sizes: dict[_Dim, Sizes] = {}
        for node in graph.nodes:
            first: dict[Hashable, _Dim] = {}
            for value, dims in self._labelled(node):
                for axis, label in enumerate(dims):
                    if label is not None:
                        self._leaders[self._of(value, axis)] = self._of(*first.setdefault(label, (value, axis)))

    def _labelled(self, node: LoweredNode) -> Iterator[tuple[Operand, DimLabels]]:
        labels = self._labels[node]
        return zip((*node.all_operands(), *node.all_results()), (*labels.inputs, *labels.outputs), strict=True)

    def _of(self, value: Operand, axis: int) -> _Dim:
        dim = self._leaders.setdefault((value, axis), (value, axis))
        while self._leaders[dim] is not dim:
            self._leaders[dim] = dim = self._leaders[self._leaders[dim]]
        return dim

    def _sizes_of(self, value: Operand, axis: int) -> Sizes:
        return self._sizes.get(self._of(value, axis), (value.shape[axis],))

    def follow(self, fed: Mapping[Operand, Chunks]) -> None:
        """Of the feeds' chunks along one family, the finest."""
        for value, chunks in fed.items():
            for axis, given in enumerate(chunks):
                if max(given) < max(self._sizes_of(value, axis)):
                    self._sizes[self._of(value, axis)] = tuple(size for size in given if size)

    def share_out(self, feed: Operand, threads: int) -> None:
        parts = min(threads, size_in_bytes(feed) // _MIN_BLOCK_BYTES)
        if parts > 1:
            self._sizes[self._of(feed, 0)] = _subdivided(feed.shape[:1], -(-feed.shape[0] // parts))

    def merge_what_is_read_whole(self) -> None:
        """Chunks that must be put together anyway, as along a matrix's rows, are put together first."""
        largest: Counter[_Dim] = Counter()
        read_whole: Counter[_Dim] = Counter()
        for node in self._labels:
            for value, dims in self._labelled(node):
                for axis, label in enumerate(dims):
                    family = self._of(value, axis)
                    largest[family] = max(largest[family], value.meta.size)
                    if label is None and not can_move(node):
                        read_whole[family] = max(read_whole[family], value.meta.size)
        self._sizes = {family: sizes for family, sizes in self._sizes.items() if read_whole[family] < largest[family]}

    def bound_blocks(self, limits: BlockSizes) -> None:
        uses = [(value, dims, node) for node in self._labels for value, dims in self._labelled(node)]
        for value, dims, node in sorted(uses, key=lambda use: -size_in_bytes(use[0])):
            axes = [axis for axis, label in enumerate(dims) if label is not None or can_move(node)]
            is_moved = can_move(node) and value.producer is node and dims[:1] == [None]
            self._bound(value, axes, limits.usual if is_moved else limits.most)

    def _bound(self, value: Operand, axes: list[int], limit: int) -> None:
        for axis in axes:
            chunks = [self._sizes_of(value, a) if a in axes else (size,) for a, size in enumerate(value.shape)]
            block = largest_block(value, chunks)
            if block <= limit:
                return
            family = self._of(value, axis)
            share = (limit / block) ** (1 / sum(self._of(value, other) is family for other in axes))
            self._sizes[family] = _subdivided(chunks[axis], max(1, int(max(chunks[axis]) * share)))

    def placement(self, node: LoweredNode) -> Placement:
        labels, values = self._labels[node], list(self._labelled(node))
        cuts: dict[Hashable, Cut] = {}
        moves = False
        for value, dims in values:
            for axis, label in enumerate(dims):
                sizes = self._sizes_of(value, axis)
                if len(sizes) > 1 and label is None:
                    moves = can_move(node)
                elif len(sizes) > 1 and label not in cuts:
                    cuts[label] = Cut(sizes, sum(cut.sizes == sizes for cut in cuts.values()))
        layouts = [self._own_layout(value) if moves else tuple(map(cuts.get, dims)) for value, dims in values]
        count = len(labels.inputs)
        return Placement(labels, layouts[:count], layouts[count:], frozenset(cuts.values()), moves)

    def _own_layout(self, value: Operand) -> Layout:
        chunks = (self._sizes_of(value, axis) for axis in range(value.ndim))
        return tuple(Cut(sizes, axis) if len(sizes) > 1 else None for axis, sizes in enumerate(chunks))


def _subdivided(sizes: Sizes, most: int) -> Sizes:
    """Equal chunks stay equal if a near divisor allows it, because stores such as Zarr need that."""
    largest = max(sizes)
    least_parts = -(-largest // most)
    tried = range(least_parts, 2 * least_parts + 1) if sizes[1:] else ()
    step = -(-largest // next((parts for parts in tried if largest % parts == 0), least_parts))
    return tuple(min(step, size - start) for size in sizes for start in range(0, size, step))


def _check_fits(node: LoweredNode, placement: Placement, resources: Resources) -> None:
    read, made = set(node.read_operands()), set(node.all_results())
    values = zip((*node.all_operands(), *node.all_results()), (*placement.inputs, *placement.outputs), strict=True)
    chunks = {value: chunks_of(value, layout) for value, layout in values if value in read or value in made}
    blocks = {value: largest_block(value, sizes) for value, sizes in chunks.items()}
    # An input larger than a block is put together beside its parts.
    needed = sum(blocks.values()) + sum(blocks[value] for value in read if blocks[value] > resources.block_bytes)
    if needed <= resources.task_bytes:
        return
    value = max(blocks, key=blocks.__getitem__)
    whole = [str(axis) for axis, sizes in enumerate(chunks[value]) if len(sizes) == 1 and sizes[0] > 1]
    subject = "it" if node.owner.schema is node.schema else f"its part {node.schema.type}"
    remedy = "Reduce the array first, or allow more memory"
    if not labels_of(node).stated.slots and not has_only_builtin_kernels(node.schema):
        remedy = "If the op treats each batch entry on its own, begin its shape patterns with '...'"
    raise ResourceExhaustedError(
        f"{subject} needs {value.name!r}, which is {value.meta}, on one worker"
        + (f", whole along dim {', '.join(whole)}" if whole else "")
        + f"; that task takes {needed:,} bytes, but the limit is {resources.task_bytes:,.0f} "
        f"({resources.task_bytes_reason}). {remedy}"
    ).at(node.owner.schema.type, node.origin)
