"""The kernel of a fused group: prepares its arrays, and shares the evaluator's work among threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.backends.cpu.fusion.layouts import broadcast_strides, layout_table, total_strides
from opdef.backends.cpu.fusion.recipes import Recipe
from opdef.backends.cpu.fusion.tape import WIDTH, Tape
from opdef.core.cuts import LeadingCut
from opdef.core.devices import Array
from opdef.core.dtypes import DType
from opdef.core.locks import imported
from opdef.core.meta import normalize_axes
from opdef.core.node import Node
from opdef.core.threads import map_ranges
from opdef.graph.printing import format_node
from opdef.runtime.lowered import GroupKernel
from opdef.runtime.passes.grouping import NodeGroup

# All registers together should fit the L1 cache, but below the least size the time goes to reading the tape.
_REGISTER_FILE_BYTES, _LEAST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 24 * 1024, 1024, 4096
# In additions: the least work that repays waking a thread, and the most that Ctrl-C has to wait for.
GRAIN_COST, _MOST_COST = 2**21, 2**29
# Sums with no more results than this are added up by each thread for itself.
MAX_PRIVATE_TOTALS = 2**14


class Space(NamedTuple):
    """What the nodes of a group share: the shape that they run over, and their float dtype."""

    shape: tuple[int, ...]
    dtype: DType


class _Walk(NamedTuple):
    """The part of a call that follows from its inputs' shapes and strides."""

    size: int
    block: int
    grain: int
    layouts: NDArray[np.int64]


def summed_axes(node: Node) -> tuple[int, ...]:
    return tuple(normalize_axes(node.attrs["axis"], node.all_operands()[0].ndim))


class FusedKernel(GroupKernel):
    """It takes its sizes from its inputs, so that it also runs on a piece of them."""

    __name__ = "fused"

    def __init__(self, group: NodeGroup, recipes: Mapping[Node, Recipe], space: Space, cost: int) -> None:
        self._group, self._dtype, self._cost = group, space.dtype, cost
        self._tape = Tape(group, recipes)
        self._walk = functools.lru_cache(8)(self._plan_walk)
        self._zero = space.dtype.type(0)
        sums = {node.all_results()[0]: summed_axes(node) for node in group.nodes if node not in recipes}
        self._sums = {index: sums[value] for index, value in enumerate(group.outputs) if value in sums}
        self._private = [index for index in self._sums if group.outputs[index].meta.size <= MAX_PRIVATE_TOTALS]
        self.scratch_bytes = sum(8 * group.outputs[index].meta.size for index in self._sums if space.dtype.itemsize < 8)
        # A literal never moves, so its address is looked up once.
        self._constants = [value.constant_value if value.meta.size == 1 else None for value in group.inputs]
        self._addresses = np.zeros(len(group.inputs) + len(group.outputs), np.int64)
        self._varying = [index for index, constant in enumerate(self._constants) if constant is None]
        for index, constant in enumerate(self._constants):
            self._addresses[index] = 0 if constant is None else constant.ctypes.data
        if space.shape:
            cut_inputs = tuple(x.ndim == len(space.shape) and x.shape[0] != 1 for x in group.inputs)
            cut_outputs = tuple(0 not in self._sums.get(index, ()) for index in range(len(group.outputs)))
            self.cut = LeadingCut(space.shape[0], cut_inputs, cut_outputs)

    def may_overwrite(self, input_index: int, output_index: int) -> bool:
        value, result = self._group.inputs[input_index], self._group.outputs[output_index]
        return output_index not in self._sums and self._tape.last_read[value] <= self._tape.stored_at[result]

    def __call__(self, inputs: list[Array], outputs: list[Array]) -> None:
        evaluator_for = imported("opdef.backends.cpu.fusion.evaluator").evaluator_for
        evaluate, tape, first_output = evaluator_for(self._dtype), self._tape, len(inputs)
        walk = self._walk(*[(inputs[index].shape, inputs[index].strides) for index in self._varying])
        addresses = self._addresses.copy()
        for index in self._varying:
            addresses[index] = inputs[index].ctypes.data
        shared = {}
        for index, output in enumerate(outputs):
            if index in self._private:
                continue
            if index in self._sums:
                shared[index] = output = output if output.dtype == np.float64 else np.empty(output.shape)
                output.fill(0)
            addresses[first_output + index] = output.ctypes.data

        def run_range(start: int, stop: int) -> list[Array]:
            totals = [np.zeros(outputs[index].shape) for index in self._private]
            own = addresses.copy() if totals else addresses
            for index, total in zip(self._private, totals, strict=True):
                own[first_output + index] = total.ctypes.data
            size = self._dtype.itemsize
            evaluate(self._zero, size, tape.instructions, tape.registers, walk.block, walk.layouts, own, start, stop)
            return totals

        parts = map_ranges(run_range, walk.size, walk.grain, _MOST_COST // self._cost + 1)
        for index, totals in zip(self._private, zip(*parts, strict=True), strict=True):
            outputs[index][...] = functools.reduce(np.add, totals)
        for index, total in shared.items():
            if total is not outputs[index]:
                outputs[index][...] = total

    def _plan_walk(self, *varying: tuple[tuple[int, ...], tuple[int, ...]]) -> _Walk:
        given = iter(varying)
        inputs = [next(given) if array is None else (array.shape, array.strides) for array in self._constants]
        shape = np.broadcast_shapes(*{shape for shape, _ in inputs})
        count = math.prod(shape)
        strides = [broadcast_strides(sizes, steps, len(shape)) for sizes, steps in inputs]
        strides += [total_strides(shape, self._sums.get(index, ())) for index in range(len(self._group.outputs))]
        block_bytes = min(max(_REGISTER_FILE_BYTES // self._tape.registers, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)
        block = min(block_bytes // self._dtype.itemsize // WIDTH, -(-count // WIDTH)) * WIDTH
        # Threads that share totals must not meet in one of them.
        tiles = [math.prod(shape[min(axes) :]) for index, axes in self._sums.items() if index not in self._private]
        unit = math.lcm(WIDTH, max(tiles)) if tiles else block
        return _Walk(count, block, unit * (GRAIN_COST // (self._cost * unit) + 1), layout_table(shape, strides))

    def summary(self) -> str:
        return f"{len(self._group.nodes)} ops in one pass"

    def describe_parts(self) -> str:
        return "\n".join(map(format_node, self._group.nodes))
