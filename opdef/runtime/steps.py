"""The steps of a plan. They read and write registers, which are the places of a list."""

from __future__ import annotations

import abc
import itertools
import math
import operator
import textwrap
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opdef.core.checked import check_finite, run_checked
from opdef.core.closed import Graph
from opdef.core.context import KernelContext, PlannedBody, as_opdef_error, check_result
from opdef.core.devices import HOST, Device, read_only
from opdef.core.dtypes import NAMES
from opdef.core.errors import OpdefError
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.operand import Operand
from opdef.core.slots import Slots
from opdef.graph.printing import format_node
from opdef.runtime.lowered import GroupKernel, LoweredNode, size_in_bytes

Registers: TypeAlias = Sequence[Sequence[int]]
"""Slot by slot."""
# Keeps the search for a buffer to reuse linear in the size of a group.
_MAX_CANDIDATES = 16
_SMALL_BODY_BYTES = 2**20


class Step(abc.ABC):
    op_type: str
    kernel_name: str
    is_builtin = False
    bodies: Mapping[str, PlannedBody] = {}

    def __init__(self, reads: Sequence[int], writes: Sequence[int]) -> None:
        self.reads = reads
        self.writes = writes
        self.frees: list[int] = []
        """The registers that nothing reads after this step."""

    @abc.abstractmethod
    def run(self, registers: list[Any]) -> None: ...

    def run_checked(self, registers: list[Any]) -> None:
        """`run`, with the checks that a built-in kernel needs only once per plan."""
        self.run(registers)

    def bodies_peak_bytes(self) -> int:
        return 0

    def check_finite(self, registers: list[Any]) -> None:
        """Raise if the step wrote NaN or infinity."""
        return

    @abc.abstractmethod
    def failure(self, error: Exception) -> OpdefError:
        """`error` as the user should see it."""


class CopyStep(Step):
    """Moves a value between the host and a device."""

    def __init__(self, value: Operand, source: int, target: int, device: Device, to_host: bool) -> None:
        super().__init__([source], [target])
        self._move = device.to_host if to_host else device.to_device
        self.op_type, self.kernel_name = "copy", "to_host" if to_host else "to_device"
        self._text = f"copy {value.name}: {value.meta} to {HOST.name if to_host else device.name}"

    def run(self, registers: list[Any]) -> None:
        registers[self.writes[0]] = self._move(registers[self.reads[0]])

    def failure(self, error: Exception) -> OpdefError:
        return as_opdef_error(error, self._text)

    def __str__(self) -> str:
        return self._text


class KernelStep(Step):
    """Runs a built-in kernel of a built-in op, whose results have shapes that values do not change."""

    def __init__(self, node: LoweredNode, inputs: Registers, outputs: Registers, wanted: frozenset[str]) -> None:
        super().__init__([*itertools.chain(*inputs)], [*itertools.chain(*outputs)])
        self.node, self.is_builtin = node, node.kernel.is_builtin
        self.op_type, self.kernel_name = node.schema.type, node.kernel.name
        self._inputs = inputs
        self._outputs = outputs
        self._wanted = wanted
        self._context = KernelContext(node, node.device, node.owner.schema.type, wanted, node.optimize)
        self._function = node.kernel.function
        if node.schema.bodies:
            self.bodies = {name: self._context.planned_body(name) for name in node.bodies()}
        self._on_host = node.device is HOST
        self._plain_inputs, self._plain_output = node.schema.has_plain_inputs, node.schema.has_one_result
        self._read = _reader_of(self.reads)

    def resized(self, node: LoweredNode, sizes: Mapping[str, int], registers: list[Any]) -> Step:
        """The step for a copy of its node that has other shapes. Those of shape-only inputs go into `registers`."""
        step = type(self)(node, self._inputs, self._outputs, self._wanted)
        step.frees, step._context._spare = self.frees, self._context._spare
        if node.schema.has_shape_only_input:
            for register, value in zip(self.reads, node.all_operands(), strict=True):
                if isinstance(registers[register], TensorMeta):
                    registers[register] = value.meta
        return step

    def bodies_peak_bytes(self) -> int:
        """A small body that seldom runs counts as the kernel's scratch space, so that it is planned only if it runs."""
        seldom = {slot.name for _, slot in self.node.schema.bodies if slot.seldom}
        graphs = self.node.bodies().items()
        counted = [name for name, graph in graphs if name not in seldom or _bytes_in(graph) > _SMALL_BODY_BYTES]
        return max([self.bodies[name].peak_bytes for name in counted], default=0)

    def offer(self, spare: set[int]) -> None:
        """Tell the kernel which of its inputs are in registers that nothing reads after it."""
        alone = spare if len(self.reads) < 2 else {register for register in spare if self.reads.count(register) == 1}
        self._context._spare = {index for index, group in enumerate(self._inputs) if alone.issuperset(group)}

    def run(self, registers: list[Any]) -> None:
        if self._plain_inputs:
            arguments = self._read(registers)
        else:
            arguments = self.node.schema.pack_inputs(self._by_slot(registers))
        result = self._function(self._context, *arguments, **self.node.attrs)
        if self._plain_output:
            # NumPy returns a scalar, not an array, for a result with no dims.
            registers[self.writes[0]] = np.asarray(result) if self._on_host else result
        else:
            self._store(registers, self.node.schema.unpack_outputs(result, f"kernel {self.kernel_name}"))

    def run_checked(self, registers: list[Any]) -> None:
        if not self._plain_output:
            self._run_with_all_checks(registers)
            return
        # check_op has shown that built-in kernels leave their inputs alone.
        self.run(registers)
        self._check(registers[self.writes[0]])

    def _by_slot(self, registers: list[Any]) -> Slots[Any]:
        return tuple([tuple(map(registers.__getitem__, group)) for group in self._inputs])

    def _check(self, result: Any) -> None:
        node = self.node
        check_result(node.kernel, node.device, node.schema.outputs[0].name, result, self._context.out)

    def _run_with_all_checks(self, registers: list[Any]) -> None:
        node = self.node
        inputs = self._by_slot(registers)
        self._store(registers, run_checked(node.kernel, self._context, node.device, node, inputs, self._wanted))

    def check_finite(self, registers: list[Any]) -> None:
        check_finite(
            self.node.device,
            zip(self.node.all_operands(), (registers[register] for register in self.reads), strict=True),
            zip(self.node.all_results(), (registers[register] for register in self.writes), strict=True),
        )

    def failure(self, error: Exception) -> OpdefError:
        return as_opdef_error(error, f"kernel {self.node.kernel.name}").at(
            self.node.owner.schema.type, self.node.origin
        )

    def _store(self, registers: list[Any], results: Slots[Any]) -> None:
        for targets, arrays in zip(self._outputs, results, strict=True):
            for register, array in zip(targets, arrays, strict=False):
                registers[register] = np.asarray(array) if self._on_host else array

    def __str__(self) -> str:
        node, kernel = self.node, self.node.kernel
        notes = [
            f"{kernel.name} ({kernel.backend}, {kernel.layout}, {NAMES[node.request().dtype]}) on {node.device.name}"
        ]
        if kernel.when:
            notes.append("tuned")
        if node.owner.schema is not node.schema:
            notes.append(f"part of {node.owner.schema.type}")
        if node.why_not_compiled and not kernel.is_view:
            notes.append(f"not compiled: {node.why_not_compiled}")
        inside = [textwrap.indent(f"{name}: {plan}", "  ") for name, plan in self.bodies.items()]
        return "\n".join([f"{format_node(node)}  # {', '.join(notes)}", *inside])


def _bytes_in(graph: Graph) -> float:
    """Of all that its nodes compute."""
    sizes = [size_in_bytes(value) for node in graph.nodes for value in node.all_results()]
    inner = [_bytes_in(body) for node in graph.nodes for body in node.bodies().values()]
    return sum(sizes) + sum(inner) if is_concrete(sizes) else math.inf


def _reader_of(places: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """It gives what is in these registers, in a third of the time that a comprehension takes."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class UserKernelStep(KernelStep):
    """Checks every run, since what a user's kernel returns, or writes to, may depend on the values."""

    def run(self, registers: list[Any]) -> None:
        if not (self._on_host and self._plain_inputs and self._plain_output) or self.node.schema.has_shape_only_input:
            self._run_with_all_checks(registers)
            return
        result = self._function(self._context, *[read_only(registers[r]) for r in self.reads], **self.node.attrs)
        if type(result) is np.ndarray and (result.shape, result.dtype) == self._context.out:
            registers[self.writes[0]] = result
            return
        results = self.node.schema.unpack_outputs(result, f"kernel {self.kernel_name}")
        self._check(results[0][0])
        self._store(registers, results)

    def run_checked(self, registers: list[Any]) -> None:
        self.run(registers)


def kernel_step(node: LoweredNode, inputs: Registers, outputs: Registers, wanted: frozenset[str]) -> KernelStep:
    is_ours = node.kernel.is_builtin and node.schema.is_builtin
    return (KernelStep if is_ours else UserKernelStep)(node, inputs, outputs, wanted)


class GroupStep(Step):
    """Runs a fused group or a stretch, whose parts have their own checks."""

    def __init__(self, node: LoweredNode, group: GroupKernel, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        super().__init__(inputs, outputs)
        self.node, self.group, self.is_builtin = node, group, group.is_builtin
        self.op_type, self.kernel_name = node.schema.type, node.kernel.name
        self._metas = [value.meta for value in node.all_results()]
        self._overwrites: dict[int, int] = {}

    def resized(self, node: LoweredNode, sizes: Mapping[str, int], registers: list[Any]) -> Step:
        step = GroupStep(node, self.group.resized(sizes), self.reads, self.writes)
        step.frees = self.frees
        return step

    def overwrite(self, spare: Container[int]) -> int:
        """Plan to write outputs over those inputs whose registers are `spare`. Returns the bytes that saves."""
        inputs = self.node.all_operands()
        free = [index for index, register in enumerate(self.reads) if register in spare]
        saved = 0
        for output, value in enumerate(self.node.all_results()):
            for index in free[:_MAX_CANDIDATES]:
                if inputs[index].meta == value.meta and self.group.may_overwrite(index, output):
                    self._overwrites[output] = self.reads[index]
                    free.remove(index)
                    saved += size_in_bytes(value)
                    break
        return saved

    def run(self, registers: list[Any]) -> None:
        outputs = []
        for index, meta in enumerate(self._metas):
            spare = registers[self._overwrites[index]] if index in self._overwrites else None
            reusable = spare is not None and spare.flags.c_contiguous and spare.flags.writeable
            outputs.append(spare if reusable else np.empty(*meta))
        self.group([registers[register] for register in self.reads], outputs)
        for register, output in zip(self.writes, outputs, strict=True):
            registers[register] = output

    def failure(self, error: Exception) -> OpdefError:
        owner = self.node.owner
        return as_opdef_error(error, f"kernel {self.kernel_name}").at(owner.schema.type, owner.origin)

    def __str__(self) -> str:
        reuse = f", {len(self._overwrites)} written over inputs" if self._overwrites else ""
        parts = textwrap.indent(self.group.describe_parts(), "  ")
        return f"{format_node(self.node)}  # {self.kernel_name} on {HOST.name}, {self.group.summary()}{reuse}\n{parts}"
