"""The steps of a plan. They read and write registers, which are the places of a list."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.core.context import KernelContext, as_opdef_error, check_result
from opdef.core.devices import HOST, Device, read_only
from opdef.core.dtypes import NAMES, is_differentiable
from opdef.core.errors import OpdefError, PreconditionNotMetError
from opdef.core.operand import Operand
from opdef.core.slots import Slots
from opdef.graph.printing import format_node
from opdef.runtime.lowering import LoweredNode


class Step(abc.ABC):
    op_type: str
    kernel_name: str

    def __init__(self, reads: Sequence[int], writes: Sequence[int]) -> None:
        self.reads = reads
        self.writes = writes
        self.frees: list[int] = []
        """The registers that nothing reads after this step."""

    @abc.abstractmethod
    def run(self, registers: list[Any]) -> None: ...

    def run_checked(self, registers: list[Any]) -> None:
        """`run`, with the checks that are worth their cost once per plan."""
        self.run(registers)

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
    def __init__(self, node: LoweredNode, inputs: Slots[int], outputs: Slots[int], wanted: frozenset[str]) -> None:
        super().__init__([r for group in inputs for r in group], [r for group in outputs for r in group])
        self.node = node
        self.op_type, self.kernel_name = node.schema.type, node.kernel.name
        self._inputs = inputs
        self._outputs = outputs
        self._wanted = wanted
        self._context = KernelContext(node, node.device, node.owner.schema.type, wanted)
        self._function = node.kernel.function
        self._on_host = node.device is HOST
        self._plain_inputs = not any(slot.variadic or slot.optional for slot in node.schema.inputs)
        first = node.schema.outputs[0]
        self._plain_output = len(outputs) == 1 and not first.variadic and not first.optional

    def run(self, registers: list[Any]) -> None:
        if self._plain_inputs:
            arguments = [registers[register] for register in self.reads]
        else:
            arguments = self.node.schema.pack_inputs(
                tuple(tuple(registers[r] for r in group) for group in self._inputs)
            )
        result = self._function(self._context, *arguments, **self.node.attrs)
        if self._plain_output:
            # NumPy returns a scalar, not an array, for a result with no dims.
            registers[self.writes[0]] = np.asarray(result) if self._on_host else result
        else:
            self._store(registers, self._unpack(result))

    def run_checked(self, registers: list[Any]) -> None:
        node = self.node
        guarded = tuple(
            tuple(
                read_only(x) if self._on_host and isinstance(x, np.ndarray) else x
                for x in (registers[r] for r in group)
            )
            for group in self._inputs
        )
        results = self._unpack(self._function(self._context, *node.schema.pack_inputs(guarded), **node.attrs))
        for slot, arrays, values in zip(node.schema.outputs, results, node.results, strict=True):
            if len(arrays) != len(values) and (arrays or slot.name in self._wanted):
                raise PreconditionNotMetError(
                    f"kernel {node.kernel.name} returned {len(arrays)} arrays for {slot.name}, "
                    f"but {len(values)} were inferred"
                )
            for array, value in zip(arrays, values, strict=False):
                check_result(node.kernel, node.device, slot.name, array, value.meta)
        self._store(registers, results)

    def check_finite(self, registers: list[Any]) -> None:
        def non_finite(register: int, value: Operand) -> bool:
            array, xp = registers[register], self.node.device.xp
            return is_differentiable(value.dtype) and hasattr(array, "device") and not bool(xp.all(xp.isfinite(array)))

        for register, value in zip(self.writes, self.node.all_results(), strict=True):
            if non_finite(register, value):
                inputs = zip(self.reads, self.node.all_operands(), strict=True)
                tainted = [repr(operand.name) for source, operand in inputs if non_finite(source, operand)]
                cause = f", as its input {', '.join(tainted)} already does" if tainted else ", from finite inputs"
                raise PreconditionNotMetError(f"check_nan_inf: {value.name!r} holds NaN or infinity{cause}")

    def failure(self, error: Exception) -> OpdefError:
        return as_opdef_error(error, f"kernel {self.node.kernel.name}").at(
            self.node.owner.schema.type, self.node.origin
        )

    def _unpack(self, result: Any) -> Slots[Any]:
        return self.node.schema.unpack_outputs(result, f"kernel {self.node.kernel.name}")

    def _store(self, registers: list[Any], results: Slots[Any]) -> None:
        for targets, arrays in zip(self._outputs, results, strict=True):
            for register, array in zip(targets, arrays, strict=False):
                registers[register] = np.asarray(array) if self._on_host else array

    def __str__(self) -> str:
        node, kernel = self.node, self.node.kernel
        key = node.schema.key_input
        dtype = (node.results[0] if key is None else node.operands[key])[0].dtype
        notes = [f"{kernel.name} ({kernel.backend}, {kernel.layout}, {NAMES[dtype]}) on {node.device.name}"]
        if kernel.when:
            notes.append("tuned")
        if node.owner.schema is not node.schema:
            notes.append(f"part of {node.owner.schema.type}")
        return f"{format_node(node)}  # {', '.join(notes)}"
