"""A legacy graph as plain Python values, and the way from and to the bytes of a `.pdmodel`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.limits import check_op_count
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.interop.paddle.codes import DTYPES, code_of
from opdef.interop.paddle.messages import DecodeError, ProgramDesc

_TENSOR, _FEED_LIST, _FETCH_LIST, _STEP_SCOPES = 7, 9, 10, 11
DEFAULT_VERSION = 2_006_002
# The field of an attr that holds its value, in the order of the numbers of their kinds.
_ATTR_FIELDS = (
    *("i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx", "longs"),
    *("float64s", "var_name", "vars_name", "float64", "scalar", "scalars"),
)
_ONE_VALUE = {bool: "b", int: "i", float: "f", str: "s", np.int64: "l"}
_ARRAYS = {"int32": "ints", "int64": "longs", "float32": "floats", "float64": "float64s"}
# Most of a file can be its exporter's tracebacks, which are not worth decoding.
_UNREAD_ATTRS = {"op_callstack"}


@dataclass(frozen=True)
class Reference:
    """An attr whose value is a variable, or a kind that no supported op takes."""

    kind: str

    def __repr__(self) -> str:
        return f"<{self.kind}>"


@dataclass
class LegacyOp:
    """Slots without variables are left out.

    When it is written, an attr's type picks its kind: `numpy.int64` is LONG, a list is INTS, and an
    array is the list of its dtype.
    """

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any] = field(default_factory=dict)
    place: str = ""
    """Where it stands in the file that it was read from."""


@dataclass
class LegacyGraph:
    blocks: list[list[LegacyOp]]
    declared: dict[str, TensorMeta] = field(default_factory=dict)
    """The tensors of all blocks, with -1 for unknown dims. These are hints, and can be wrong."""
    weights: list[str] = field(default_factory=list)
    """The tensors that the weights file holds, in its order."""
    version: int = DEFAULT_VERSION
    """Of the Paddle that wrote it: a million for each major release, and a thousand for each minor one."""
    local: dict[int, list[str]] = field(default_factory=dict)
    """For each block but the first, the variables that only it and the blocks inside it see."""


def parse_graph(data: bytes) -> LegacyGraph:
    try:
        program = ProgramDesc.FromString(data)
    except DecodeError:
        program = None
    if program is None or not program.IsInitialized() or not program.blocks:
        raise InvalidArgumentError(
            f"this is not a whole legacy Paddle graph: its {len(data):,} bytes are truncated, or of another format"
        )
    check_op_count(sum(len(block.ops) for block in program.blocks))
    graph = LegacyGraph([], version=program.version.version)
    for number, block in enumerate(program.blocks):
        graph.blocks.append([_parse_op(op, f"blocks[{number}].ops[{at}]") for at, op in enumerate(block.ops)])
        for variable in block.vars:
            if variable.type.type == _TENSOR:
                _declare(graph, variable, number)
    graph.weights = sorted(set(graph.weights))
    return graph


def _declare(graph: LegacyGraph, variable: Any, block: int) -> None:
    tensor, name = variable.type.lod_tensor.tensor, _text(variable.name)
    if variable.type.HasField("lod_tensor") and tensor.data_type in DTYPES:
        shape = tuple(max(dim, UNKNOWN) for dim in tensor.dims)
        graph.declared.setdefault(name, TensorMeta(shape, DTYPES[tensor.data_type]))
    if variable.persistable:
        if name not in graph.declared:
            raise UnimplementedError(f"weight {name!r} has the unknown element type {tensor.data_type}")
        graph.weights.append(name)
    elif block:
        graph.local.setdefault(block, []).append(name)


def _text(value: str | bytes) -> str:
    if isinstance(value, bytes):
        raise InvalidArgumentError(f"the graph is damaged: the name {value[:80]!r} is not UTF-8")
    return value


def _parse_op(op: Any, place: str) -> LegacyOp:
    inputs, outputs = (
        {_text(slot.parameter): list(map(_text, slot.arguments)) for slot in slots if slot.arguments}
        for slots in (op.inputs, op.outputs)
    )
    attrs = {_text(attr.name): _parse_attr(attr) for attr in op.attrs if attr.name not in _UNREAD_ATTRS}
    return LegacyOp(_text(op.type), inputs, outputs, attrs, place)


def _parse_attr(attr: Any) -> Any:
    name = _ATTR_FIELDS[attr.type] if attr.type in range(len(_ATTR_FIELDS)) else None
    if name is None or name.startswith("var"):
        return Reference(name or f"kind {attr.type}")
    value = getattr(attr, name)
    if name.startswith("scalar"):
        return _parse_scalar(value) if name == "scalar" else tuple(map(_parse_scalar, value))
    return value if isinstance(value, int | float | str | bytes) else tuple(value)


def _parse_scalar(scalar: Any) -> Any:
    by_kind = {1: scalar.b, 2: scalar.i, 3: scalar.r, 4: complex(scalar.c.r, scalar.c.i)}
    return by_kind.get(scalar.type, Reference(f"scalar of kind {scalar.type}"))


def serialize_graph(graph: LegacyGraph) -> bytes:
    program = ProgramDesc()
    program.version.version = graph.version
    weights, parents = set(graph.weights), {0: -1}
    for index, ops in enumerate(graph.blocks):
        block = program.blocks.add(idx=index, parent_idx=parents.get(index, 0))
        for op in ops:
            if isinstance(inner := op.attrs.get("sub_block"), int):
                parents[inner] = index
                for name in (*op.outputs.get("StepScopes", ()), *op.outputs.get("Scope", ())):
                    block.vars.add(name=name, type={"type": _STEP_SCOPES})
            written = block.ops.add(type=op.type)
            for slots, names in ((written.inputs, op.inputs), (written.outputs, op.outputs)):
                for slot, arguments in names.items():
                    slots.add(parameter=slot, arguments=arguments)
            for name, value in op.attrs.items():
                plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
                try:
                    kind = "block_idx" if name == "sub_block" and type(value) is int else _attr_field(value)
                    written.attrs.add(name=name, type=_ATTR_FIELDS.index(kind), **{kind: plain})
                except (ValueError, TypeError, KeyError):
                    raise UnimplementedError(f"attr {name} of the legacy op {op.type} cannot hold {plain}") from None
    variables = program.blocks[0].vars
    variables.add(name="feed", type={"type": _FEED_LIST}, persistable=True)
    variables.add(name="fetch", type={"type": _FETCH_LIST}, persistable=True)
    homes = {name: block for block, names in graph.local.items() for name in names}
    for name, meta in graph.declared.items():
        kind_and_shape = {"type": _TENSOR, "lod_tensor": {"tensor": tensor_fields(meta)}}
        variables = program.blocks[homes.get(name, 0)].vars
        variables.add(name=name, type=kind_and_shape, persistable=name in weights, is_parameter=name in weights)
    serialized: bytes = program.SerializeToString()
    return serialized


def _attr_field(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return _ARRAYS[value.dtype.name]
    if isinstance(value, list | tuple):
        return "floats" if any(isinstance(item, float) for item in value) else "ints"
    return _ONE_VALUE[type(value)]


def tensor_fields(meta: TensorMeta) -> dict[str, Any]:
    return {"data_type": code_of(meta.dtype), "dims": [dim if isinstance(dim, int) else UNKNOWN for dim in meta.shape]}
