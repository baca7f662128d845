"""A node as generated code sees it: for one entry of a batch, with its form, its bodies and what it costs."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from opdef.backends.cpu import forms  # noqa: F401
from opdef.backends.cpu.codegen.forms import FORMS, Form
from opdef.backends.cpu.codegen.tensors import TINY_ELEMENTS
from opdef.backends.cpu.regions.limits import search_graph
from opdef.core.attr_types import dim_names
from opdef.core.closed import Graph
from opdef.core.cuts import Cuttable
from opdef.core.devices import HOST
from opdef.core.dims import DimLike, is_symbol
from opdef.core.dtypes import HALF
from opdef.core.errors import OpdefError
from opdef.core.jit import RunCount
from opdef.core.labels import DimLabels, labels_of
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import building
from opdef.core.operand import Operand
from opdef.core.slots import Slot, Slots, regrouped
from opdef.ops.control.scan import Scan
from opdef.ops.linalg.ties import LimitAtTies
from opdef.runtime.lowered import LoweredGraph, LoweredNode
from opdef.runtime.lowering import lower_graph
from opdef.runtime.passes import Effort, run_passes
from opdef.runtime.passes.constants import Folding
from opdef.runtime.piece_graph import Cuts

# The elements of a tensor inside a body, for a batch of one and for each lane.
MOST_IN_BODY, MOST_IN_LANES_OF_BODY = 2**16, 2**13
# A call of Python from a loop copies its operands.
MOST_HANDED_TO_PYTHON = 2**12
MOST_NODES_IN_BODY = 20_000
# What Python spends on a step beside its kernels, and the steps that a `while_loop` is taken to make.
_STEP_SECONDS, GUESSED_STEPS = 15e-6, 8
_COMPILE_SECONDS_PER_NUMBER, _COMPILE_SECONDS_PER_LOOP = 1e-4, 1e-3


class Port(NamedTuple):
    """A value as a node reads or writes it.

    Attributes:
        cuts: For each dim, the axis of the batch that it lies along. It is empty if there is none.
        is_stack: Its first dim counts the steps of a loop, and may change from run to run.
    """

    value: Operand
    cuts: Cuts = ()
    is_stack: bool = False

    def __eq__(self, other: object) -> bool:
        # Comparing the values would build an op.
        return isinstance(other, Port) and self.value is other.value and self[1:] == other[1:]

    def __hash__(self) -> int:
        return id(self.value)

    @property
    def meta(self) -> TensorMeta:
        """That of one entry."""
        if not self.cuts:
            return self.value.meta
        dims = zip(self.value.shape, self.cuts, strict=True)
        return TensorMeta(tuple([size if axis is None else 1 for size, axis in dims]), self.value.dtype)

    @property
    def size(self) -> int:
        """The elements of one entry at one step."""
        return int(math.prod(self.meta.shape[self.is_stack :]))

    @property
    def axis_count(self) -> int:
        return len(self.cuts) - self.cuts.count(None)


class BodyParts(NamedTuple):
    graph: Graph
    inputs: list[Port]
    parts: list[Part]
    outputs: list[Port]


class Cost(NamedTuple):
    """In seconds, by estimate: the reference kernels' calls, their work on one entry, and compiling."""

    calls: float = 0
    work: float = 0
    compiling: float = 0


class Unsuited(Exception):
    """Says why a node cannot be generated code."""


@dataclasses.dataclass(eq=False)
class Part:
    """Attributes:
    form: None in a body, for a node whose kernel the code calls.
    space: The sizes of the batch's axes. It is empty for a batch of one, and in a body.
    """

    node: LoweredNode
    form: Form | None
    inputs: list[Port]
    outputs: list[Port]
    attrs: Mapping[str, Any]
    space: tuple[int, ...] = ()
    labels: Cuttable = Cuttable((), ())  # noqa: RUF009
    bodies: dict[str, BodyParts] = dataclasses.field(default_factory=dict)
    open_space: tuple[DimLike, ...] = ()
    open_length: DimLike | None = None
    """The space, and the steps of a scan outside any body, in terms of the plan's open dims."""

    @functools.cached_property
    def reads(self) -> list[Port]:
        read = set(self.node.read_operands())
        return [port for port in self.inputs if port.value in read]

    @functools.cached_property
    def batch_ranks(self) -> list[int | None]:
        return labels_of(self.node).batch_ranks

    @property
    def size(self) -> int:
        looked_up = bool(self.form and self.form.looks_up)
        return max([port.size for port in (*self.reads[looked_up:], *self.outputs)])

    @property
    def longest_side(self) -> int:
        """Of a core."""
        tensors = zip((*self.inputs, *self.outputs), self.batch_ranks, strict=True)
        return int(max([side for port, rank in tensors for side in port.meta.shape[rank or 0 :]], default=1))

    @functools.cached_property
    def search(self) -> BodyParts | None:
        """For `limit_at_ties`, what finds the limits in the lanes."""
        if self.node.schema is not LimitAtTies.schema or self.node.operands[1][0].dtype.kind == "c":
            return None
        metas = [port.meta for port in (*self.inputs, *self.outputs)]
        attrs = self.labels.attrs_for(self.node, metas) if self.space else self.attrs
        try:
            with building(None, self.node.origin):
                return _body(search_graph(regrouped(metas, self.node.operands), attrs), in_lanes=True)
        except Unsuited:
            return None

    def ask(self, question: Any) -> bool:
        """One of the form's functions of metas and attrs. No function means yes."""
        metas = regrouped([port.meta for port in self.inputs], self.node.operands)
        return question is None or bool(question(*self.node.schema.pack_inputs(metas), **self.attrs))

    @functools.cached_property
    def step_cost(self) -> Cost:
        costs = [part.cost for body in self.bodies.values() for part in body.parts]
        return Cost(*map(sum, zip(Cost(_STEP_SECONDS, 0, _COMPILE_SECONDS_PER_LOOP), *costs, strict=True)))

    @functools.cached_property
    def cost(self) -> Cost:
        if self.bodies:
            steps = self.attrs.get("length", GUESSED_STEPS if "condition" in self.bodies else 1)
            return Cost(steps * self.step_cost.calls, steps * self.step_cost.work, self.step_cost.compiling)
        if self.form is None:
            return Cost(compiling=2 * _COMPILE_SECONDS_PER_LOOP)
        size, form = self.size, self.form
        compiling = _COMPILE_SECONDS_PER_LOOP if size > TINY_ELEMENTS else (1 + size) * _COMPILE_SECONDS_PER_NUMBER
        weight = min(form.nanoseconds, 4) ** 0.5 if form.nanoseconds else 0.1
        weight /= 3 if form.streams else 1
        return Cost(form.call_microseconds * 1e-6, size * form.nanoseconds * 1e-9, compiling * weight)


def form_of(node: LoweredNode) -> Form:
    if not (node.kernel.is_builtin and node.schema.is_builtin):
        raise Unsuited("the kernel is a user's")
    if (form := FORMS.get(node.schema.type)) is None or node.device is not HOST:
        raise Unsuited("the op has no generated form")
    _check_tensors(node)
    return form


def _check_tensors(node: LoweredNode) -> None:
    for value in (*node.read_operands(), *node.all_results()):
        if value.dtype in HALF:
            raise Unsuited("it has half precision")
        if 0 in value.shape or not is_concrete(value.shape):
            raise Unsuited("a tensor is empty, or its size depends on values")


def part_of(
    node: LoweredNode,
    labels: Cuttable | None = None,
    axes: Mapping[Hashable, int] = {},
    space: tuple[int, ...] = (),
    in_lanes: bool = False,
    has_stacks: bool = True,
) -> Part:
    """The node with the dims of some labels along the axes of a batch. Its bodies are left to `add_bodies`."""
    form, stacks = form_of(node), {"Xs", "Ys", "States"} if has_stacks and node.schema is Scan.schema else set()

    def ports(slots: Sequence[Slot], groups: Slots[Operand], dims: Sequence[DimLabels] | None) -> list[Port]:
        values = [(value, slot.name in stacks) for slot, group in zip(slots, groups, strict=True) for value in group]
        cuts = [tuple(map(axes.get, own)) for own in dims] if dims else [()] * len(values)
        pairs = zip(values, cuts, strict=True)
        return [Port(value, () if set(at) <= {None} else at, is_stack) for (value, is_stack), at in pairs]

    inputs = ports(node.schema.inputs, node.operands, labels.inputs if labels else None)
    outputs = ports(node.schema.outputs, node.results, labels.outputs if labels else None)
    part = Part(node, form, inputs, outputs, node.attrs, space)
    if labels:
        part.labels = labels
        resizing = labels if form.runs_bodies else labels._replace(bodies={})
        part.attrs = resizing.attrs_for(node, [port.meta for port in (*part.inputs, *part.outputs)])
    _follow_open_dims(part, has_stacks)
    if not part.ask(form.when):
        raise Unsuited("the generated form does not cover this call")
    if form.takes_cores:
        limit = (form.in_lanes if in_lanes else form.alone).of(part.inputs[0].value.dtype)
        if part.batch_ranks[-1] is None or part.longest_side > limit:
            raise Unsuited("LAPACK and BLAS are faster on matrices of this size")
    return part


def _follow_open_dims(part: Part, has_stacks: bool) -> None:
    """Only the sizes of the batch and the length of a scan may change without changing the code."""
    node = part.node
    graph = node.all_results()[0].builder
    assert isinstance(graph, LoweredGraph)
    attrs = graph.open_attrs.get(node, node.attrs)
    part.open_space, part.open_length = (
        part.space,
        attrs["length"] if has_stacks and node.schema is Scan.schema else None,
    )
    if not graph.stand_ins:
        return
    sizes: dict[int | None, set[DimLike]] = {axis: set() for axis in (None, *range(len(part.space)))}
    for port in (*part.inputs, *part.outputs):
        shape = graph.open_metas.get(port.value, port.value.meta).shape
        for size, axis in list(zip(shape, port.cuts or [None] * len(shape), strict=True))[port.is_stack :]:
            sizes[axis].add(size)
    is_sound = is_concrete(tuple(sizes.pop(None))) and all(len(found) == 1 for found in sizes.values())
    part.open_space = tuple(found.pop() for found in sizes.values())
    for name, value in attrs.items():
        if isinstance(value, Graph) and value.dim_names and part.form and part.form.runs_bodies:
            entry = {str(size): 1 for size in part.open_space if is_symbol(size)}
            is_sound = is_sound and value.dim_names <= entry.keys() and value.with_sizes(entry) == part.attrs[name]
        elif not isinstance(value, Graph) and dim_names(value):
            is_sound &= name in (*part.labels.resized, *part.labels.attrs) or value is part.open_length
    if not is_sound:
        raise Unsuited("a size that differs between runs is not that of its batch")


def add_bodies(part: Part, in_lanes: bool) -> Part:
    if part.form and part.form.runs_bodies:
        part.bodies = {name: _body(part.attrs[name], in_lanes) for name in part.node.bodies()}
    return part


def _body(graph: Graph, in_lanes: bool) -> BodyParts:
    if len(graph.nodes) > MOST_NODES_IN_BODY:
        raise Unsuited("its body has too many ops")
    try:
        lowered, inputs = lower_graph(graph)
        run_passes(lowered, Effort(group_bytes=0), Folding(), RunCount(2))
    except OpdefError as error:
        raise Unsuited("its body has sizes that depend on values, or cannot be planned") from error
    most = MOST_IN_LANES_OF_BODY if in_lanes else MOST_IN_BODY
    if any(value.dtype in HALF or not value.meta.size > 0 for value in (*inputs, *lowered.fetches)):
        raise Unsuited("its body has an empty tensor, or half precision")
    parts = [_part_of_body(node, in_lanes) for node in lowered.nodes]
    if any(size > most for size in (*(part.size for part in parts), *(x.meta.size for x in lowered.fetches))):
        raise Unsuited("its body has large tensors, beside which a step in Python costs little")
    return BodyParts(graph, list(map(Port, inputs)), parts, list(map(Port, lowered.fetches)))


def _part_of_body(node: LoweredNode, in_lanes: bool) -> Part:
    try:
        return add_bodies(part_of(node, in_lanes=in_lanes, has_stacks=False), in_lanes)
    except Unsuited as reason:
        node.why_not_compiled = str(reason)
        part = Part(node, None, list(map(Port, node.all_operands())), list(map(Port, node.all_results())), node.attrs)
        try:
            _check_tensors(node)
        except Unsuited:
            in_lanes = True
        if in_lanes or part.size > MOST_HANDED_TO_PYTHON:
            raise Unsuited(f"of {node.schema.type} in its body, {reason}") from None
        return part


def nested_parts(parts: Sequence[Part]) -> list[Part]:
    """With those of their bodies."""
    return [*parts, *(x for part in parts for body in part.bodies.values() for x in nested_parts(body.parts))]
