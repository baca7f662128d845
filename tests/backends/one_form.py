"""Runs an op's generated form by itself."""

from typing import NamedTuple

import numpy as np

import opdef
from opdef.backends.cpu import forms  # noqa: F401
from opdef.backends.cpu.codegen.arrays import Array
from opdef.backends.cpu.codegen.control import assign, loop
from opdef.backends.cpu.codegen.entry import Compiled
from opdef.backends.cpu.codegen.forms import FORMS, FormContext
from opdef.backends.cpu.codegen.machine_code import vector_bytes
from opdef.backends.cpu.codegen.values import BOOL
from opdef.core.dtypes import real_dtype
from opdef.core.meta import TensorMeta


class FormResult(NamedTuple):
    outputs: list
    referred: np.ndarray
    warned: np.ndarray


def to_lanes(array, lanes):
    """[groups, *core, parts, lanes], where the last entry fills up the last group."""
    padded = np.concatenate([array, *[array[-1:]] * (-len(array) % lanes)])
    parts = np.stack([padded.real, padded.imag] if array.dtype.kind == "c" else [padded], -1)
    return np.ascontiguousarray(np.moveaxis(parts.reshape(-1, lanes, *parts.shape[1:]), 1, -1))


def from_lanes(array, count):
    parts = np.moveaxis(array, -1, 1).reshape(-1, *array.shape[1:-1])[:count]
    return parts[..., 0] if parts.shape[-1] == 1 else parts.copy().view(np.result_type(parts, np.complex64))[..., 0]


def run_form(op, *arrays, lanes=None, **attrs):
    """Each array has one batch dim in front of its core. Nothing is handed to the reference kernel."""
    with opdef.program_guard(opdef.Program()):
        first = op(*[opdef.data(f"x{k}", x.shape[1:], x.dtype) for k, x in enumerate(arrays)], **attrs)
    node = (first if isinstance(first, opdef.Operand) else next(x for x in first if x is not None)).producer
    schema, count = node.schema, len(arrays[0])
    lanes = lanes or vector_bytes() // real_dtype(arrays[0].dtype).itemsize
    metas = [*(x.meta for x in node.all_results()), TensorMeta((), BOOL), TensorMeta((), BOOL)]
    inputs = [to_lanes(x, lanes) for x in arrays]
    outputs = [to_lanes(np.zeros((count, *shape), dtype), lanes) for shape, dtype in metas]

    def emit(caller):
        every = [*(x.meta for x in node.all_operands()), *metas]
        whole = [caller.data(at).array((caller.stop, *x.shape), x.dtype, lanes=lanes) for at, x in enumerate(every)]
        for group in loop(caller.stop):
            cores = iter([array.view(group) for array in whole])
            ctx = FormContext(node, metas[:-2], [slot.name for slot in schema.outputs])
            given = schema.pack_inputs(tuple(tuple(next(cores) for _ in slot) for slot in node.operands))
            returned = FORMS[schema.type].emit(ctx, *given, **node.attrs)
            slots = zip(returned if len(schema.outputs) > 1 else [returned], node.results, strict=True)
            results = [result for result, slot in slots if slot]
            for target, result in zip(cores, [*results, ctx.referred, ctx.warned], strict=True):
                assign(target, result[()] if isinstance(result, Array) and not result.shape else result)

    Compiled(emit, lanes)((*inputs, *outputs), 0, len(inputs[0]))
    *found, referred, warned = (from_lanes(x, count) for x in outputs)
    return FormResult(found, referred, warned)
