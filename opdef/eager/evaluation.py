"""Computes values of the tape, running only the kernels that they need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.call import expand_composite
from opdef.core.checked import check_finite, run_checked
from opdef.core.context import KernelContext, as_opdef_error, warned_in_run
from opdef.core.devices import HOST
from opdef.core.errors import OpdefError, PreconditionNotMetError
from opdef.core.flags import current_flags
from opdef.core.kernels import Kernel, KernelRequest
from opdef.core.node import metas_of
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.eager.planned import planned_kernel
from opdef.eager.tape import TAPE, Contents, TapeNode, Value, as_values, describe_write, parts_of

_DEEPEST_COMPOSITE = 200


@dataclass(slots=True)
class _Step:
    """Runs a kernel or, with none, takes one result from the value that the op's composite gave for it."""

    node: TapeNode
    kernel: Kernel | None
    reads: list[Value]
    writes: list[Value]
    releases: list[tuple[Value, TapeNode]] = field(default_factory=list)


def evaluate(values: Sequence[Value]) -> None:
    steps = _steps_for(values)
    if len(steps) > 1:
        # Latest first: steps run in the order of their recording, and a composite's parts before its results.
        steps.sort(key=lambda step: (*step.node.place, math.inf), reverse=True)
        _schedule_releases(steps, values)
    token = warned_in_run.set(set())
    try:
        _run_steps(steps)
    finally:
        warned_in_run.reset(token)


def _run_steps(steps: list[_Step]) -> None:
    while steps:
        step = steps.pop()
        if step.kernel:
            _run(step.node, step.kernel)
        else:
            given = step.reads[0].contents
            assert given.array is not None
            step.writes[0].fill(given.array, given.version)
        for value, producer in step.releases:
            value.contents.array, value.producer = None, producer


def _steps_for(values: Sequence[Value]) -> list[_Step]:
    steps = []
    pending, seen = list(values), set[Value]()
    stand_ins: dict[Contents, Value] = {}
    while pending:
        value = pending.pop()
        node = value.producer
        if node is None or value.contents.array is not None or value in seen:
            continue
        if kernel := kernel_for(node):
            missing = [result for result in as_values(node.all_results()) if result.contents.array is None]
            step = _Step(node, kernel, as_values(node.read_operands()), missing)
        else:
            if value.contents not in stand_ins:
                stand_ins.update(_expand(node))
            step = _Step(node, None, [stand_ins[value.contents]], [value])
        steps.append(step)
        seen.update(step.writes)
        pending.extend(step.reads)
    return steps


def _schedule_releases(latest_first: Sequence[_Step], wanted: Sequence[Value]) -> None:
    """Drop each array that only linear ops touch after its last use. Should a rule read it, it is computed again.

    The gradient of every slice or write is as large as the whole tensor, so keeping them would make a
    loop over the rows of a matrix take cubic memory.
    """
    kept: set[Operand] = set(wanted)
    for step in latest_first:
        if not (_is_linear(step.node.schema) and step.node.is_pure):
            kept.update(step.node.read_operands(), step.writes)
    producers = {value: step.node for step in latest_first for value in step.writes if value not in kept}
    for step in latest_first:
        step.releases = [(value, producers.pop(value)) for value in step.reads if value in producers]


def _is_linear(schema: OpSchema) -> bool:
    read = {index for index, slot in enumerate(schema.inputs) if not slot.shape_only}
    return any(read.issubset(group) for group in schema.linear_groups)


def kernel_for(node: TapeNode) -> Kernel | None:
    """None if the op's composite stands in."""
    request = KernelRequest(node.schema, metas_of(node.operands), metas_of(node.results), node.attrs)
    kernel = planned_kernel(node) or request.find(HOST, tuned=True)
    if kernel is None and node.schema.composite is None:
        raise request.missing(HOST).at(node.schema.type, node.origin)
    return kernel


def _expand(node: TapeNode) -> dict[Contents, Value]:
    try:
        if len(node.place) > _DEEPEST_COMPOSITE:
            raise PreconditionNotMetError(f"the composite of {node.schema.type} leads back to itself without end")
        with parts_of(node):
            expanded = expand_composite(TAPE, node.schema, node.operands, node.attrs, metas_of(node.results))
    except Exception as error:
        error = _located(error, "its composite", node)
        raise error from error.__cause__
    pairs = zip(as_values(node.all_results()), as_values(itertools.chain(*expanded)), strict=True)
    return {result.contents: stand_in for result, stand_in in pairs}


def _run(node: TapeNode, kernel: Kernel) -> None:
    read, results = as_values(node.read_operands()), as_values(node.all_results())
    for value in read:
        _refuse_if_overwritten(value, node)
    inputs = tuple(
        tuple(value.meta if slot.shape_only else value.contents.array for value in as_values(group))
        for slot, group in zip(node.schema.inputs, node.operands, strict=True)
    )
    wanted = {slot.name for slot in node.schema.outputs}
    try:
        # Non-finite values are ordinary results; `check_nan_inf` is the way to find where they arise.
        with np.errstate(all="ignore"):
            returned = run_checked(kernel, KernelContext(node, HOST, node.shown_type), HOST, node, inputs, wanted)
        arrays = [np.asarray(array) for group in returned for array in group]
        if current_flags().check_nan_inf:
            check_finite(HOST, [(value, value.contents.array) for value in read], zip(results, arrays, strict=True))
    except Warning:
        raise
    except Exception as error:
        error = _located(error, f"kernel {kernel.name}", node)
        raise error from error.__cause__
    writable = [value.contents for value in read if value.contents.version]
    for value, array in zip(results, arrays, strict=True):
        if value.contents.array is None:
            viewed = next((contents for contents in writable if shares_memory(array, contents.array)), None)
            value.fill(array, viewed.version if viewed else None)


def shares_memory(a: NDArray[Any] | None, b: NDArray[Any] | None) -> bool:
    return a is not None and b is not None and np.may_share_memory(a, b)


def _located(error: Exception, source: str, node: TapeNode) -> OpdefError:
    return as_opdef_error(error, source).at(node.shown_type, node.origin)


def _refuse_if_overwritten(value: Value, reader: TapeNode) -> None:
    if (write := value.overwritten_at) is None:
        return
    raise PreconditionNotMetError(
        f"its gradient needs {value.name!r} ({value.meta}), whose memory has been written to since; "
        f"write into a .copy() instead\n  {describe_write(write)}"
    ).at(reader.origin.gradient_of if reader.origin else None, reader.origin)


TAPE.evaluate = evaluate
