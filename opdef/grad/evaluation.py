"""Computes values of the tape, running only the kernels that they need."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.call import expand_composite
from opdef.core.checked import check_finite, run_checked
from opdef.core.context import KernelContext, as_opdef_error
from opdef.core.devices import HOST
from opdef.core.errors import OpdefError, PreconditionNotMetError
from opdef.core.flags import current_flags
from opdef.core.kernels import Kernel, KernelRequest
from opdef.core.node import metas_of
from opdef.grad.tape import TAPE, Contents, TapeNode, Value, as_values, describe_write, parts_of


def evaluate(values: Iterable[Value]) -> None:
    pending = list(values)
    kernels: dict[TapeNode, Kernel] = {}
    stand_ins: dict[Contents, Value] = {}
    """For a result of an op with no kernel, the value that its composite gave."""
    while pending:
        value = pending[-1]
        node = value.producer
        if node is None or value.contents.array is not None:
            pending.pop()
        elif (stand_in := stand_ins.get(value.contents)) is not None:
            if stand_in.contents.array is None:
                pending.append(stand_in)
            else:
                value.fill(stand_in.contents.array, stand_in.contents.version)
                del stand_ins[value.contents]
        elif node in kernels:
            _run(node, kernels.pop(node))
        elif kernel := kernel_for(node):
            kernels[node] = kernel
            pending.extend(as_values(node.read_operands()))
        else:
            stand_ins.update(_expand(node))


def kernel_for(node: TapeNode) -> Kernel | None:
    """None if the op's composite stands in."""
    request = KernelRequest(node.schema, metas_of(node.operands), metas_of(node.results), node.attrs)
    kernel = request.find(HOST, tuned=True)
    if kernel is None and node.schema.composite is None:
        raise request.missing(HOST).at(node.schema.type, node.origin)
    return kernel


def _expand(node: TapeNode) -> dict[Contents, Value]:
    try:
        with parts_of(node):
            expanded = expand_composite(TAPE, node.schema, node.operands, node.attrs, metas_of(node.results))
    except Exception as error:
        failure = _located(error, "its composite", node)
        raise failure from failure.__cause__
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
        failure = _located(error, f"kernel {kernel.name}", node)
        raise failure from failure.__cause__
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
