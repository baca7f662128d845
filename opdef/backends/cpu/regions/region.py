"""A region's nodes, and the arrays that its code is called with."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

import numpy as np

from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.tensors import TINY_ELEMENTS
from opdef.backends.cpu.regions.parts import Part, Port, nested_parts
from opdef.backends.cpu.regions.referrals import FLAG_DTYPE
from opdef.core.cuts import LeadingCut
from opdef.core.dtypes import DType, real_dtype
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand
from opdef.core.threads import most_threads
from opdef.graph.printing import format_node
from opdef.runtime.passes.grouping import NodeGroup

# From these counts on, the step of a loop or one tensor has enough numbers to keep the CPU busy.
_MANY_NUMBERS, _LARGE_ENTRY, _FEW_COMPLEX_NUMBERS = 200, 24**2, 8
# So little is like the scratch space of any kernel, which the predicted peak leaves out.
_UNCOUNTED_BYTES = 2**18


class Region:
    """Attributes:
    ports: The inputs that the code does not hold itself, the outputs and, for a batch, the flags of its entries.
    dtypes: Of their arrays. A sum over the batch is added up in double precision.
    sums: The positions of those among the outputs.
    scans: The loops whose length the code takes from its table.
    """

    def __init__(self, group: NodeGroup, parts: Sequence[Part]) -> None:
        self.group, self.parts, self.space, self.every_part = group, parts, parts[0].space, nested_parts(parts)
        self._made = {port: (part, at) for part in parts for at, port in enumerate(part.outputs)}
        self._read = dict.fromkeys(port for part in parts for port in part.reads)
        self.inputs = [port for port in self._read if port not in self._made and not _is_held(port)]
        by_value = {port.value: port for port in self._made}
        self.outputs = [by_value[value] for value in group.outputs]
        self.sums = [at for at, port in enumerate(self.outputs) if self._is_sum(port)]
        flags = Operand(group.outputs[0].builder, "", TensorMeta(self.space, FLAG_DTYPE))
        self.ports = [*self.inputs, *self.outputs, *[Port(flags, tuple(range(len(self.space))))] * bool(self.space)]
        self.dtypes = [port.value.dtype for port in self.ports]
        for at in self.sums:
            self.dtypes[len(self.inputs) + at] = _wide(self.outputs[at].value.dtype)
        self.scans = [part for part in parts if part.open_length is not None]
        self.has_loops = any(part.bodies for part in parts)
        self.most_lanes = self._lanes() if self.space else 1

    def _is_sum(self, port: Port) -> bool:
        """Otherwise a result that lacks an axis is given whole by every entry."""
        part, position = self._made[port]
        combine = part.labels.combines[position] if port.axis_count < len(self.space) else None
        return combine is not None and combine.op is not None

    def _lanes(self) -> int:
        """Two registers hide each other's latency, unless there are enough numbers for that already."""
        dtypes = {port.value.dtype for part in self.every_part for port in part.outputs}
        sizes = [part.size for part in self.every_part]
        is_wide = sum(sizes) > _MANY_NUMBERS if self.has_loops else max(sizes) > _LARGE_ENTRY
        # Most forms of matrices work on complex64 in double precision, where a number fills four registers already.
        if any(part.form and part.form.takes_cores for part in self.every_part) and np.dtype("complex64") in dtypes:
            is_wide |= sum(port.size for part in self.every_part for port in part.outputs) > _FEW_COMPLEX_NUMBERS
        widest = max([real_dtype(dtype).itemsize for dtype in dtypes if dtype.kind in "fc"], default=8)
        return vector_bytes() // widest * (1 if is_wide else 2)

    def buffer_bytes(self) -> int:
        """What a run holds beside its arrays: what loops stack for each other, and sums in double precision."""
        direct = [port for at, port in enumerate(self.outputs) if at not in self.sums]
        stacks = [x for x in self._made if x.is_stack and x not in direct and (x in self._read or x in self.outputs)]
        at_once = min(math.prod(self.space), most_threads() * self.most_lanes)
        total = sum(at_once * x.meta.size * x.value.dtype.itemsize for x in stacks)
        for value in (self.outputs[at].value for at in self.sums):
            total += (_wide(value.dtype) != value.dtype) * value.meta.size * _wide(value.dtype).itemsize
        return int(total) if total > _UNCOUNTED_BYTES else 0

    def leading_cut(self) -> LeadingCut | None:
        """For a stretch, if the first axis is the first dim of every array that has it."""
        ports = [*(port for port in self._read if port not in self._made), *self.outputs]
        is_cut = {port.value: 0 in port.cuts for port in ports}
        is_alike = all(is_cut[port.value] == (0 in port.cuts) and 0 not in port.cuts[1:] for port in ports)
        adds_up = all(0 in port.cuts or at in self.sums for at, port in enumerate(self.outputs))
        if self.has_loops or not (is_alike and adds_up and any(0 in port.cuts for port in self.inputs)):
            return None
        inputs, outputs = (tuple(is_cut[x] for x in side) for side in (self.group.inputs, self.group.outputs))
        return LeadingCut(self.space[0], inputs, outputs)

    def __str__(self) -> str:
        return _listed(self.parts)


def _is_held(port: Port) -> bool:
    """Whether the code has the numbers in it."""
    value = port.value
    is_literal = not port.cuts and value.meta.size <= TINY_ELEMENTS and value.constant_value is not None
    return not port.is_stack and (value.known_zero or is_literal)


def _wide(dtype: DType) -> DType:
    return np.promote_types(dtype, float) if dtype.kind in "fc" else dtype


def _listed(parts: Sequence[Part]) -> str:
    lines = []
    for part in parts:
        note = "" if part.form else f"  # calls {part.node.kernel.name}: {part.node.why_not_compiled}"
        lines.append(format_node(part.node) + note)
        for name, body in part.bodies.items():
            lines += [f"  {name}:", textwrap.indent(_listed(body.parts), "    ")]
    return "\n".join(filter(None, lines))
