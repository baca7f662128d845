"""Turns a lowered graph into a plan: registers, copies between devices, and when values are freed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass

from opdef.core.devices import HOST, Device, Resident
from opdef.core.machine import keep_freed_memory
from opdef.core.operand import Operand
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowered import GroupKernel, Leaf, LoweredGraph, LoweredNode, size_in_bytes
from opdef.runtime.plan import Handover, Plan, Result
from opdef.runtime.steps import CopyStep, GroupStep, KernelStep, kernel_step


@dataclass(slots=True)
class _Memory:
    """The memory behind a register."""

    owners: frozenset[int]
    """The registers whose buffers it may share: itself, unless it is a view."""
    size: int = 0
    """The bytes that the run allocates for it."""
    borrowed: bool = False
    """Whether it may share memory with something that outlives the run."""
    feed: str = ""
    """The feed that it is, or that it is a view of."""


def make_plan(
    graph: LoweredGraph,
    feeds: Mapping[Variable, FeedSignature],
    return_numpy: bool,
    views: Container[int] = (),
    is_final: bool = True,
) -> Plan:
    """`views` are the positions of the fetches that may be returned as views of a feed.

    The results of a plan that is not final go to a later phase of the run, and are never copied.
    """
    return _Planner(graph, feeds).finish(return_numpy, views, is_final)


class _Planner:
    def __init__(self, graph: LoweredGraph, feeds: Mapping[Variable, FeedSignature]) -> None:
        self._graph = graph
        self._feeds = feeds
        self._feed_sizes = {variable.name: math.prod(feed.shape) for variable, feed in feeds.items()}
        self._plan = Plan(graph.place, why_not_compiled=graph.why_not_compiled)
        self._memory: list[_Memory] = []
        self._registers: defaultdict[Operand, dict[Device, int]] = defaultdict(dict)
        self._handed_over: set[int] = set()
        self._read = {*graph.roots(), *[value for node in graph.nodes for value in node.read_operands()]}
        for node in graph.nodes:
            self._add_kernel(node)

    def finish(self, return_numpy: bool, views: Container[int], is_final: bool) -> Plan:
        plan, place = self._plan, self._plan.place
        for name, value in self._graph.updates.items():
            plan.updates[name] = self._result(value, place, may_view_feed=False)
        for position, value in enumerate(self._graph.fetches):
            if is_final:
                plan.results.append(self._result(value, HOST if return_numpy else place, position in views))
            else:
                home = next(iter(self._registers.get(value, ())), HOST)
                plan.results.append(Result(self._register(value, home), home, Handover.AS_IT_IS))
        self._schedule_frees()
        plan.peak_bytes = self._share_buffers()
        keep_freed_memory(plan.peak_bytes)
        return plan

    def _new_register(
        self, memory: _Memory | None = None, size: int = 0, initial: object = None, borrowed: bool = False
    ) -> int:
        register = len(self._memory)
        self._memory.append(memory or _Memory(frozenset([register]), size, borrowed))
        self._plan.registers.append(initial)
        return register

    def _register(self, value: Operand, device: Device) -> int:
        """Where `value` is on `device`. It is copied there once, when it is first needed."""
        homes = self._registers[value]
        if device in homes:
            return homes[device]
        if isinstance(value, Leaf):
            self._load(value, device)
        if device not in homes:
            ((home, source),) = homes.items()
            # A device may share the host's memory, so the copy is only as free to keep as its source.
            homes[device] = self._new_register(size=size_in_bytes(value), borrowed=self._memory[source].borrowed)
            far = home if device is HOST else device
            self._plan.steps.append(CopyStep(value, source, homes[device], far, to_host=device is HOST))
        return homes[device]

    def _load(self, leaf: Leaf, device: Device) -> None:
        homes, source = self._registers[leaf], leaf.source
        outside = _Memory(frozenset(), borrowed=True)
        if isinstance(source, Resident):
            homes[device] = self._new_register(outside, initial=source.on(device))
        elif source.kind == "parameter":
            homes[device] = self._new_register(outside)
            self._plan.parameters.append((source, homes[device], device))
        elif not homes:
            fed_on = self._feeds[source].device
            homes[fed_on] = self._new_register(_Memory(frozenset(), borrowed=True, feed=source.name))
            self._plan.feeds.append((source.name, homes[fed_on], fed_on))

    def _add_kernel(self, node: LoweredNode) -> None:
        device, inputs = node.device, []
        for slot, group in zip(node.schema.inputs, node.operands, strict=True):
            registers = []
            for value in group:
                register = self._new_register(initial=value.meta) if slot.shape_only else self._register(value, device)
                registers.append(register)
            inputs.append(registers)
        shared = None
        if node.kernel.is_view:
            viewed = [self._memory[register] for group in inputs for register in group]
            shared = _Memory(
                owners=frozenset().union(*(memory.owners for memory in viewed)),
                borrowed=not viewed or any(memory.borrowed for memory in viewed),
                feed=viewed[0].feed if len(viewed) == 1 else "",
            )
        # A user's kernel may return its input, or an array that it keeps. A group fills arrays that it is given.
        may_be_kept = not node.kernel.is_builtin and not isinstance(node.kernel.function, GroupKernel)
        outputs, wanted = [], set()
        for output, group in zip(node.schema.outputs, node.results, strict=True):
            registers = []
            if not self._read.isdisjoint(group):
                wanted.add(output.name)
            for value in group:
                # A size that depends on values is counted once the kernel has told it.
                size = size_in_bytes(value) if output.name in wanted or not output.optional else 0
                registers.append(self._new_register(shared, size if type(size) is int else 0, borrowed=may_be_kept))
                self._registers[value] = {device: registers[-1]}
            outputs.append(registers)
        if isinstance(node.kernel.function, GroupKernel):
            self._plan.steps.append(GroupStep(node, node.kernel.function, inputs[0], outputs[0]))
        else:
            self._plan.steps.append(kernel_step(node, inputs, outputs, frozenset(wanted)))

    def _result(self, value: Operand, device: Device, may_view_feed: bool) -> Result:
        if value.dtype not in device.native_dtypes:
            device = HOST
        register = self._register(value, device)
        memory = self._memory[register]
        if memory.feed and may_view_feed and value.meta.size <= self._feed_sizes[memory.feed]:
            return Result(register, device, Handover.FEED_VIEW, memory.feed)
        # A broadcast view repeats its elements, so writing to one would change others.
        repeats = sum(self._memory[owner].size for owner in memory.owners) < size_in_bytes(value)
        shared = memory.borrowed or repeats or not self._handed_over.isdisjoint(memory.owners)
        if not shared:
            self._handed_over |= memory.owners
        return Result(register, device, Handover.COPY if shared else Handover.MOVE)

    def _schedule_frees(self) -> None:
        seen = {result.register for result in (*self._plan.results, *self._plan.updates.values())}
        for step in reversed(self._plan.steps):
            step.frees = [*{*step.reads, *step.writes} - seen]
            seen.update(step.frees)

    def _share_buffers(self) -> int:
        """Let groups write over inputs that they are the last to read, and return the predicted peak in bytes.

        The scratch space of ordinary kernels is not known, and not counted.
        """
        holders = [0] * len(self._memory)
        # Only built-in kernels are known not to return, or keep, a hidden view of what they read.
        exposed: set[int] = set()
        live = peak = 0
        for step in self._plan.steps:
            if not step.is_builtin:
                exposed.update(
                    owner for register in (*step.reads, *step.writes) for owner in self._memory[register].owners
                )
            saved = -step.bodies_peak_bytes() if step.bodies else 0
            spare = {r for r in step.frees if self._memory[r].size and holders[r] == 1 and r not in exposed}
            if type(step) is GroupStep:
                saved = step.overwrite(spare) - step.group.scratch_bytes
            elif spare and isinstance(step, KernelStep):
                step.offer({register for register in spare if not self._memory[register].borrowed})
            for register in step.writes:
                live += self._memory[register].size
                for owner in self._memory[register].owners:
                    holders[owner] += 1
            peak = max(peak, live - saved)
            for register in step.frees:
                for owner in self._memory[register].owners:
                    holders[owner] -= 1
                    live -= 0 if holders[owner] else self._memory[owner].size
        results = zip(
            (*self._plan.updates.values(), *self._plan.results),
            (*self._graph.updates.values(), *self._graph.fetches),
            strict=True,
        )
        return max(
            peak, live + sum(size_in_bytes(value) for result, value in results if result.handover is Handover.COPY)
        )
