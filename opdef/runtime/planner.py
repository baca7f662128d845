"""Turns a lowered graph into a plan: registers, copies between devices, and when values are freed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from opdef.core.devices import HOST, Device, Resident
from opdef.core.operand import Operand
from opdef.graph.variable import Variable
from opdef.runtime.feeds import FeedSignature
from opdef.runtime.lowering import Leaf, LoweredGraph, LoweredNode
from opdef.runtime.plan import Handover, Plan, Result
from opdef.runtime.steps import CopyStep, KernelStep


@dataclass(frozen=True)
class _Memory:
    """The memory behind a register."""

    owners: frozenset[int]
    """The registers whose buffers it may share: itself, unless it is a view."""
    size: int = 0
    """The bytes that the run allocates for it."""
    borrowed: bool = False
    """Whether it may share memory with something that outlives the run."""
    feed: str = ""
    """The feed that it is, or that the user's own view ops made it a view of."""


def make_plan(graph: LoweredGraph, feeds: Mapping[Variable, FeedSignature], place: Device, return_numpy: bool) -> Plan:
    return _Planner(graph, feeds, place).finish(return_numpy)


class _Planner:
    def __init__(self, graph: LoweredGraph, feeds: Mapping[Variable, FeedSignature], place: Device) -> None:
        self._graph = graph
        self._feeds = feeds
        self._plan = Plan(place)
        self._memory: list[_Memory] = []
        self._registers: dict[Operand, dict[Device, int]] = {}
        self._handed_over: set[int] = set()
        read = (value for node in graph.nodes for value in node.read_operands())
        self._used = {*read, *graph.fetches, *graph.updates.values()}
        for node in graph.nodes:
            self._add_kernel(node)

    def finish(self, return_numpy: bool) -> Plan:
        plan, place = self._plan, self._plan.place
        for name, value in self._graph.updates.items():
            plan.updates[name] = self._result(value, place, may_view_feed=False)
        plan.results = [self._result(value, HOST if return_numpy else place) for value in self._graph.fetches]
        self._schedule_frees()
        plan.peak_bytes = self._predict_peak()
        return plan

    def _new_register(self, memory: _Memory | None = None, size: int = 0, initial: object = None) -> int:
        register = len(self._memory)
        self._memory.append(memory or _Memory(frozenset([register]), size))
        self._plan.registers.append(initial)
        return register

    def _register(self, value: Operand, device: Device) -> int:
        """Where `value` is on `device`. It is copied there once, when it is first needed."""
        homes = self._registers.setdefault(value, {})
        if device not in homes and isinstance(value, Leaf):
            self._load(value, device)
        if device not in homes:
            ((home, source),) = homes.items()
            # A device may share the host's memory, so the copy is only as free to keep as its source.
            owners = frozenset([len(self._memory)])
            homes[device] = self._new_register(_Memory(owners, _size(value), self._memory[source].borrowed))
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
        inputs = tuple(
            tuple(
                self._new_register(initial=value.meta) if slot.shape_only else self._register(value, node.device)
                for value in group
            )
            for slot, group in zip(node.schema.inputs, node.operands, strict=True)
        )
        shared = None
        if node.kernel.is_view:
            viewed = [self._memory[register] for group in inputs for register in group]
            users_own = node.owner.schema is node.schema and not (node.origin and node.origin.gradient_of)
            shared = _Memory(
                owners=frozenset().union(*(memory.owners for memory in viewed)),
                borrowed=not viewed or any(memory.borrowed for memory in viewed),
                feed=viewed[0].feed if users_own and len(viewed) == 1 else "",
            )
        for value in node.all_results():
            self._registers[value] = {node.device: self._new_register(shared, _size(value))}
        outputs = tuple(tuple(self._registers[value][node.device] for value in group) for group in node.results)
        slots = zip(node.schema.outputs, node.results, strict=True)
        wanted = frozenset(slot.name for slot, group in slots if not self._used.isdisjoint(group))
        self._plan.steps.append(KernelStep(node, inputs, outputs, wanted))

    def _result(self, value: Operand, device: Device, may_view_feed: bool = True) -> Result:
        if value.dtype not in device.native_dtypes:
            device = HOST
        register = self._register(value, device)
        memory = self._memory[register]
        if memory.feed and may_view_feed and not isinstance(value, Leaf):
            return Result(register, device, Handover.FEED_VIEW, memory.feed)
        # A broadcast view repeats its elements, so writing to one would change others.
        repeats = sum(self._memory[owner].size for owner in memory.owners) < _size(value)
        shared = memory.borrowed or repeats or not self._handed_over.isdisjoint(memory.owners)
        if not shared:
            self._handed_over |= memory.owners
        return Result(register, device, Handover.COPY if shared else Handover.MOVE)

    def _schedule_frees(self) -> None:
        seen = {result.register for result in (*self._plan.results, *self._plan.updates.values())}
        for step in reversed(self._plan.steps):
            step.frees = [register for register in {*step.reads, *step.writes} if register not in seen]
            seen.update(step.frees)

    def _predict_peak(self) -> int:
        """The most bytes that the steps' results hold at once. Kernels' scratch space is not known."""
        holders: Counter[int] = Counter()
        live = peak = 0
        for step in self._plan.steps:
            for register in step.writes:
                live += self._memory[register].size
                holders.update(self._memory[register].owners)
            peak = max(peak, live)
            for register in step.frees:
                for owner in self._memory[register].owners:
                    holders[owner] -= 1
                    live -= 0 if holders[owner] else self._memory[owner].size
        results = zip(
            (*self._plan.updates.values(), *self._plan.results),
            (*self._graph.updates.values(), *self._graph.fetches),
            strict=True,
        )
        return max(peak, live + sum(_size(value) for result, value in results if result.handover is Handover.COPY))


def _size(value: Operand) -> int:
    return int(value.meta.size) * value.dtype.itemsize
