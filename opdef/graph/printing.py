"""Programs as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.graph.block import Block


def format_block(block: Block) -> str:
    """One line for each declared variable and each operator. Scalar constants appear where used."""
    declared = [
        f"{variable.kind} {_name(variable)}: {variable.meta}"
        for variable in block.vars.values()
        if variable.kind != "result" and scalar_text(variable) is None
    ]
    lines = declared + [format_node(op, block.bodies.get(op)) for op in block.ops]
    if block.idx:
        lines.append(f"return {', '.join(map(format_value, block.results))}")
    return "\n".join([f"block {block.idx} {{", *(f"  {line}" for line in lines), "}"])


def format_node(node: Node, blocks: Mapping[str, int] | None = None) -> str:
    """`blocks` has the number under which each body is listed."""
    results = ", ".join(f"{_name(value)}: {value.meta}" for value in node.all_results())
    arguments = [
        f"{slot.name}={format_value(slot.pack(group))}"
        for slot, group in zip(node.schema.inputs, node.operands, strict=True)
        if group and not slot.is_body
    ]
    for name, graph in node.bodies().items():
        captured = node.operands[node.schema.input_index(name)]
        body = f"block {blocks[name]}" if blocks else f"{len(graph.nodes)} ops"
        arguments.append(f"{name}={body}" + (f" with {format_value(captured)}" if captured else ""))
    arguments += [f"{name}={format_value(value)}" for name, value in node.attrs.items() if name in node.schema.attrs]
    return f"{results or '_'} = {node.schema.type}({', '.join(arguments)})"


def printable(text: str) -> str:
    """`text` with its control characters spelled out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_value(value: Any) -> str:
    if isinstance(value, Operand):
        return scalar_text(value) or _name(value)
    if type(value) in (list, tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return "..." if value is ... else str(value) if isinstance(value, np.dtype) else repr(value)


def _name(value: Operand) -> str:
    return value.name if value.name.isprintable() else repr(value.name)


def scalar_text(value: Operand) -> str | None:
    constant = None if value.ndim else value.constant_value
    return None if constant is None else str(constant)
