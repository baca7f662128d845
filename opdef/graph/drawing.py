"""Programs as Graphviz pictures. Only `render` needs Graphviz."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from opdef.core import limits
from opdef.core.errors import PreconditionNotMetError, ResourceExhaustedError
from opdef.core.locks import loading
from opdef.core.operand import Operand
from opdef.graph.block import Block
from opdef.graph.printing import format_value, printable, scalar_text
from opdef.graph.program import Program
from opdef.graph.variable import Operator

PICTURE_FORMATS = ("svg", "png", "pdf")
MAX_LABEL_LENGTH = 400
LABEL_WIDTH = 48
UNSUPPORTED, UNREAD = "unsupported", "unread"
"""The types of nodes that stand for an op of another format, named by the attr `op`. An unread op only follows an
unsupported one, and lacks what that would have told it."""
_PREAMBLE = """\
digraph program {
  graph [fontname="Helvetica", fontsize=11, nodesep=0.35, ranksep=0.3, pad=0.15];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", height=0.35, color="#57606a"];
  edge [fontname="Helvetica", fontsize=9, color="#57606a", arrowsize=0.7];"""
_LEAF_COLOURS = {"data": "#dafbe1", "parameter": "#fbefff", "constant": "#f6f8fa"}
_FORWARD_COLOUR, _BACKWARD_COLOUR, _BACKWARD_LINE = "#ddf4ff", "#ffe2cc", "#bc4c00"
_STAND_IN_COLOURS = {UNSUPPORTED: "#ff8182", UNREAD: "#d0d7de"}


def to_dot(program: Program) -> str:
    """Ops are boxes, and variables are edges that carry their shapes. Backward nodes share a frame, as a body's do."""
    first, *bodies = blocks = program.blocks
    lines = _statements(first, [program.var(name) for name in program.fetch_names], "")
    for block in blocks:
        for index, op in enumerate(block.ops):
            for name, number in block.bodies.get(op, {}).items():
                inner, prefix = bodies[number - 1], f"b{number}_"
                title = f'{prefix}title [label={_label(f"block {number}")}, shape=plaintext, style=""];'
                holder = f"b{block.idx}_op{index}" if block.idx else f"op{index}"
                lines += _framed(
                    f"block{number}",
                    f"label={_label(f'{name} of {op.type}')}; style=rounded;",
                    [title, *_statements(inner, inner.results, prefix)],
                )
                lines.append(f"{holder} -> {prefix}title [label={_label(f' {name} ')}, style=dashed, arrowhead=none];")
    return "\n".join([_PREAMBLE, *(f"  {line}" for line in lines), "}\n"])


def _statements(block: Block, fetches: Sequence[Operand], prefix: str) -> list[str]:
    ops, fetched = block.ops, set(fetches)
    sources: dict[Operand, str] = {}
    nodes: list[str] = []
    backward_nodes: list[str] = []
    edges: list[str] = []
    for index, variable in enumerate(block.vars.values()):
        if variable.kind != "result" and (scalar_text(variable) is None or variable in fetched):
            sources[variable] = name = f"{prefix}v{index}"
            label = _label(f"{variable.kind} {variable.name}")
            nodes.append(f'{name} [label={label}, shape=ellipse, fillcolor="{_LEAF_COLOURS[variable.kind]}"];')
    for index, op in enumerate(ops):
        name = f"{prefix}op{index}"
        sources |= dict.fromkeys(op.all_results(), name)
        statement = f'{name} [label={_op_label(op)}, fillcolor="{_colour(op)}"];'
        (backward_nodes if op.is_backward else nodes).append(statement)
        read = set(op.read_operands())
        for value in dict.fromkeys(op.all_operands()):
            if scalar_text(value) is None:
                edges.append(f"{sources[value]} -> {name} [{_edge_style(value, is_read=value in read)}];")
    used = {value for op in ops for value in op.all_operands()}
    ends = [*fetches] or [value for op in ops for value in op.all_results() if value not in used]
    for index, value in enumerate(dict.fromkeys(ends)):
        nodes.append(f'{prefix}end{index} [label={_label(value.name)}, shape=ellipse, fillcolor="#fff8c5"];')
        edges.append(f"{sources[value]} -> {prefix}end{index} [{_edge_style(value, is_named=False)}];")
    if backward_nodes:
        frame = f'label="backward"; labeljust=r; style="rounded,dashed"; color="{_BACKWARD_LINE}";'
        nodes += _framed(f"{prefix}backward", frame, backward_nodes)
    return nodes + edges


def _framed(name: str, style: str, statements: list[str]) -> list[str]:
    return [f"subgraph cluster_{name} {{", *(f"  {line}" for line in [style, *statements]), "}"]


def render(program: Program, picture_format: str) -> bytes:
    if sum(len(block.ops) for block in program.blocks) > limits.MAX_DRAWN_OPS:
        raise ResourceExhaustedError(
            f"a picture may have at most {limits.MAX_DRAWN_OPS:,} ops; a .dot file has no limit"
        )
    remedy = "a .dot file needs neither"
    try:
        with loading():
            import graphviz
    except ImportError:
        raise PreconditionNotMetError(
            f"a picture needs the plot extra (`pip install graphviz`) and Graphviz; {remedy}"
        ) from None
    try:
        return bytes(graphviz.pipe("dot", picture_format, to_dot(program).encode(), quiet=True))
    except graphviz.ExecutableNotFound:
        raise PreconditionNotMetError("a picture needs Graphviz's `dot` on the PATH; a .dot file does not") from None
    except graphviz.CalledProcessError as error:
        raise PreconditionNotMetError(f"Graphviz failed: {error.stderr.decode(errors='replace').strip()}") from None


def _is_stand_in(op: Operator) -> bool:
    return op.type in _STAND_IN_COLOURS and op.schema.is_builtin


def _colour(op: Operator) -> str:
    if _is_stand_in(op):
        return _STAND_IN_COLOURS[op.type]
    return _BACKWARD_COLOUR if op.is_backward else _FORWARD_COLOUR


def _op_label(op: Operator) -> str:
    """The type, then scalar constants and the attrs that differ from their defaults."""
    if _is_stand_in(op):
        return _label(op.attrs["op"], f"({op.type})")
    scalars = [
        f"{slot.name}={text}"
        for slot, group in zip(op.schema.inputs, op.operands, strict=True)
        for text in map(scalar_text, group)
        if text is not None
    ]
    attrs = [
        f"{name}={format_value(op.attrs[name])}"
        for name, attr in op.schema.attrs.items()
        if attr.required or repr(op.attrs[name]) != repr(attr.default)
    ]
    return _label(op.type, *scalars, *attrs)


def _edge_style(value: Operand, is_named: bool = True, is_read: bool = True) -> str:
    names = [value.name] if is_named and value.producer else []
    style = [f"label={_label(*(f' {line} ' for line in [*names, str(value.meta)]))}"]
    if isinstance(value.producer, Operator) and value.producer.is_backward:
        style.append(f'color="{_BACKWARD_LINE}"')
    return ", ".join(style if is_read else [*style, "style=dotted"])


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even in a quoted string."""
    shortened = (line if len(line) <= MAX_LABEL_LENGTH else f"{line[:MAX_LABEL_LENGTH]}..." for line in lines)
    wrapped = (
        part for line in shortened for part in textwrap.wrap(printable(line), LABEL_WIDTH, drop_whitespace=False)
    )
    escaped = (part.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for part in wrapped)
    return '"' + "\\n".join(escaped) + '"'
