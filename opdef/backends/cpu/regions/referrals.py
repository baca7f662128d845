"""The entries of a batch that generated code has marked are computed again, together, by the nodes' own kernels.

So their results, errors and warnings are those of the reference.
"""

from __future__ import annotations

import contextvars
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.regions.parts import Part, Port
from opdef.core.context import warn_user
from opdef.core.devices import HOST, Array
from opdef.core.kernels import Kernel
from opdef.core.pieces import Notice, current_piece, running_piece
from opdef.core.threads import limit_blas_threads, map_ranges
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.piece_graph import CutNode, piece_dim, piece_graph
from opdef.runtime.plan import Plan
from opdef.runtime.planner import make_plan

FLAG_DTYPE = np.dtype("uint32")
REFERRED = 1
"""The flag of an entry whose results are not to be trusted. Each other bit is for a node that may warn of it."""
_ELEMENTS_AT_ONCE = 2**16
_ENTRIES_ASKED_FIRST = 8
Entries = NDArray[np.intp]
Warnings = dict[object, Notice]
_entries: contextvars.ContextVar[tuple[Entries, ...]] = contextvars.ContextVar("opdef_referred_entries")


def warning_flag(number: int) -> int:
    return 2 << number % (8 * FLAG_DTYPE.itemsize - 1)


class Referrals:
    def __init__(self, parts: Sequence[Part], outputs: Sequence[Port], sums: Sequence[int]) -> None:
        # The steps of a loop count as further axes, so that the piece serves any length.
        axes = range(len(parts[0].space))
        self._loops = {part.open_length: part for part in parts if part.open_length is not None}
        step_axes: dict[object, int] = {length: len(axes) + at for at, length in enumerate(self._loops)}

        def cut_node(part: Part) -> CutNode:
            steps = step_axes.get(part.open_length)
            sides = [[port.cuts or (None,) * port.value.ndim for port in side] for side in (part.inputs, part.outputs)]
            if steps is None:
                return CutNode(part.node, part.labels, *sides)
            ports = zip((part.inputs, part.outputs), sides, strict=True)
            sides = [[(steps, *x[1:]) if port.is_stack else x for port, x in zip(*pair, strict=True)] for pair in ports]
            return CutNode(part.node, part.labels._replace(attrs={"length": piece_dim(steps)}), *sides)

        self._parts, self._outputs, self._sums = parts, outputs, sums
        self._piece, fed = piece_graph(map(cut_node, parts), [port.value for port in outputs])
        self.fed = [(value, [axis if axis in axes else None for axis in cuts]) for value, cuts in fed]
        self._plan = functools.lru_cache(8)(self._make_plan)
        self._at_once = 1 + _ELEMENTS_AT_ONCE // max(part.size for part in parts)
        # Entries that differ along other axes too cannot share a piece, since some tensor has those but not these.
        every = [set(cuts) for cuts in (*(cuts for _, cuts in self.fed), *(port.cuts for port in outputs))]
        self._together = [axis for axis in axes if all((axis in cuts) == (axes[-1] in cuts) for cuts in every)]

    def _make_plan(self, sizes: tuple[int, ...]) -> Plan:
        graph, data = self._piece.lower(sizes)
        for node, part in zip(graph.nodes, self._parts, strict=True):
            node.device, node.kernel, node.optimize = HOST, self._locating(part), part.node.optimize
        return make_plan(graph, {x: FeedSignature(x.shape, HOST) for x in data}, return_numpy=True)

    def _locating(self, part: Part) -> Kernel:
        """The node's kernel, after the piece has been told which of its dims are the batch."""
        # Messages speak of the first matrices, or in a loop of what is like its carries.
        is_first = part.form and part.form.takes_cores and part.inputs[0].cuts
        port = part.inputs[0] if is_first else max((*part.outputs, *part.inputs), key=lambda port: port.axis_count)
        cuts, kernel = port.cuts[port.is_stack :], part.node.kernel
        axes = sorted((axis for axis in cuts if axis is not None), key=lambda axis: axis != self._together[0])

        @functools.wraps(kernel.function)
        def run(*inputs: Any, **attrs: Any) -> Any:
            piece = current_piece()
            assert piece
            piece.gathered = {cuts.index(axis): _entries.get()[axis] for axis in axes}
            return kernel.function(*inputs, **attrs)

        return dataclasses.replace(kernel, function=run)

    def settle(
        self,
        flags: NDArray[np.uint32],
        lengths: Mapping[Part, int],
        warners: Sequence[Part],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        """`inputs` follow `fed`. A sum among `outputs` lacks the terms of the referred entries."""
        marked = np.flatnonzero(flags)
        marks = flags.ravel()[marked]
        referred = marked[marks & REFERRED != 0]
        suspects = [marked[marks & (warning_flag(at) | REFERRED) == warning_flag(at)] for at in range(len(warners))]
        run = functools.partial(self._run, flags.shape, tuple(lengths[part] for part in self._loops.values()), inputs)
        warnings: Warnings = {}
        if any(map(len, suspects)):
            # A warning names the first matrix, whichever kind of mark that has.
            warnings = run(np.unique(np.concatenate([x[:_ENTRIES_ASKED_FIRST] for x in (referred, *suspects)])), None)
        for part, entries in zip(warners, suspects, strict=True):
            if all(notice.origin != part.node.origin for notice in warnings.values()):
                warnings = run(entries[_ENTRIES_ASKED_FIRST:], None) | warnings
        for source, notice in (run(referred, outputs) | warnings).items():
            warn_user(source, notice)

    def _run(
        self,
        space: tuple[int, ...],
        lengths: tuple[int, ...],
        inputs: Sequence[Array],
        entries: Entries,
        outputs: Sequence[Array] | None,
    ) -> Warnings:
        pieces = list(self._pieces(space, entries))

        def run_pieces(start: int, stop: int) -> list[tuple[Warnings, list[Any]]]:
            # A loop's body may have referrals of its own.
            return [
                contextvars.copy_context().run(self._run_piece, index, lengths, inputs, outputs)
                for index in pieces[start:stop]
            ]

        warnings: Warnings = {}
        with limit_blas_threads(1):
            found = map_ranges(run_pieces, len(pieces), 1) if pieces else []
        for noticed, terms in (pair for pairs in found for pair in pairs):
            warnings = noticed | warnings
            for total, where, term in terms:
                np.add.at(total, where, term)
        return warnings

    def _pieces(self, space: tuple[int, ...], entries: Entries) -> Iterator[tuple[Entries, ...]]:
        """For each axis, the indices of a piece's entries."""
        index = np.unravel_index(entries, space)
        others = np.ravel_multi_index([x * (axis not in self._together) for axis, x in enumerate(index)], space)
        order = np.argsort(others, kind="stable")
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(others[order]))):
            for start in range(0, len(alike), self._at_once):
                yield tuple(along[alike[start : start + self._at_once]] for along in index)

    def _run_piece(
        self,
        index: tuple[Entries, ...],
        lengths: tuple[int, ...],
        inputs: Sequence[Array],
        outputs: Sequence[Array] | None,
    ) -> tuple[Warnings, list[Any]]:
        long_axis = self._together[0]
        sizes = tuple(len(index[0]) if axis == long_axis else 1 for axis in range(len(index)))

        def batch_first(array: Array, cuts: Sequence[int | None]) -> tuple[Array, tuple[Any, ...], list[int]]:
            axes = sorted(axis for axis in cuts if axis is not None)
            dims = [cuts.index(axis) for axis in axes]
            count, shape = len(index[0]) if long_axis in axes else 1, [sizes[axis] for axis in axes]
            where = tuple(index[axis][:count].reshape(shape) for axis in axes)
            return np.moveaxis(array, dims, range(len(dims))), where or (...,), dims

        feeds = {}
        for number, (array, (_, cuts)) in enumerate(zip(inputs, self.fed, strict=True)):
            moved, where, dims = batch_first(array, cuts)
            feeds[str(number)] = np.moveaxis(moved[where], range(len(dims)), dims)
        _entries.set(index)
        with running_piece(range(0)) as piece:
            results = self._plan(sizes + lengths).evaluate(feeds)
        terms = []
        for at, (output, port, result) in enumerate(zip(outputs or (), self._outputs, results, strict=False)):
            (moved, where, _), (entries, *_) = batch_first(output, port.cuts), batch_first(result, port.cuts)
            if at in self._sums:
                terms.append((moved, where, entries))
            else:
                moved[where] = entries
        return piece.warnings, terms
