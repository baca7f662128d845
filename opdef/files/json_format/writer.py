"""Writes a program. Replacing the document is the one step that turns the old version into the new."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from opdef.core.dtypes import NAMES
from opdef.core.errors import OpdefError
from opdef.core.registry import builtin_mark
from opdef.files.disk import move_through, real_path, scratch_beside, writing_through
from opdef.files.json_format.document import FORMAT_NAME, FORMAT_VERSION
from opdef.files.json_format.tensors import own_tensor_file, remove_if_unused, tensor_key, write_tensors
from opdef.files.json_format.text import ENTRY_DEPTH, check_limits, format_json
from opdef.files.json_format.values import encode_attr, encode_scalar
from opdef.files.sharing import turn_in
from opdef.graph.block import Block
from opdef.graph.program import Program
from opdef.graph.variable import Operator, Variable


def write_program(program: Program, path: Path, fetch_names: Sequence[str], values: Mapping[str, NDArray[Any]]) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    blocks = [_block_entry(block, values, arrays) for block in program.blocks]
    path = real_path(path)
    document: dict[str, Any] = {"format": FORMAT_NAME, "version": FORMAT_VERSION if blocks[1:] else 1}
    with scratch_beside(path) as new_tensors, scratch_beside(path) as new_document:
        if arrays:
            document["tensors"] = write_tensors(path, new_tensors, arrays)
        document |= {"feed": program.feed_names, "fetch": list(fetch_names), "blocks": blocks}
        data = f"{format_json(document, flat_depth=ENTRY_DEPTH)}\n".encode(errors="backslashreplace")
        check_limits(data)
        with writing_through(new_document, path) as file:
            file.write(data)
        _commit(path, new_document, new_tensors, document["tensors"]["file"] if arrays else None)


def _block_entry(block: Block, values: Mapping[str, NDArray[Any]], arrays: dict[str, NDArray[Any]]) -> dict[str, Any]:
    """Its tensors join `arrays`."""
    variables = [variable for variable in block.vars.values() if variable.kind != "result"]
    variables += [block.var(result.name) for op in block.ops for result in op.all_results()]
    entries = []
    for variable in variables:
        value = variable.constant_value if block.idx else values.get(variable.name)
        entries.append(entry := var_entry(variable, value))
        if value is not None and "tensor" in entry:
            # No key of the first block has a "+".
            entry["tensor"] = f"{block.idx}+{entry['tensor']}" if block.idx else entry["tensor"]
            arrays[entry["tensor"]] = value
    ends = {
        "feed": [variable.name for variable in variables if variable.kind == "data"],
        "fetch": [variable.name for variable in block.results],
    }
    return {**(ends if block.idx else {}), "vars": entries, "ops": [op_entry(op, block) for op in block.ops]}


def _commit(path: Path, new_document: Path, new_tensors: Path, tensor_file: str | None) -> None:
    with turn_in(path.parent) as is_alone:
        previous = own_tensor_file(path)
        try:
            if tensor_file:
                move_through(new_tensors, path.with_name(tensor_file))
            move_through(new_document, path)
        except BaseException:
            if tensor_file and is_alone:
                remove_if_unused(path, tensor_file)
            raise
        if previous and is_alone:
            remove_if_unused(path, previous)


def var_entry(variable: Variable, value: NDArray[Any] | None = None) -> dict[str, Any]:
    entry = {
        "name": variable.name,
        "kind": variable.kind,
        "dtype": NAMES[variable.dtype],
        "shape": [dim if isinstance(dim, int) else str(dim) for dim in variable.shape],
    }
    if value is None:
        return entry
    # Parameters stay out of the text, so that training changes one line of it.
    inline = encode_scalar(value) if variable.kind == "constant" and not value.ndim else None
    return {**entry, "tensor": tensor_key(variable.name)} if inline is None else {**entry, "value": inline}


def op_entry(op: Operator, block: Block) -> dict[str, Any]:
    try:
        attrs = {name: encode_attr(attr, op.attrs[name]) for name, attr in op.schema.attrs.items()}
    except OpdefError as error:
        raise error.at(op.type, op.origin) from None
    entry = {
        "type": op.type,
        "builtin": builtin_mark(op.schema),
        "version": op.schema.version,
        "inputs": dict(op.inputs),
        "outputs": dict(op.outputs),
        "attrs": attrs,
        "bodies": block.bodies.get(op),
        "gradient_of": op.origin and op.origin.gradient_of,
        "ties_settled": (op.origin and op.origin.ties_settled) or None,
    }
    return {key: value for key, value in entry.items() if value or value is False}
