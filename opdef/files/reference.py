"""What the reference page and `opdef describe` say of an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opdef.core.attrs import AttrField
from opdef.core.dtypes import ALL, DIFFERENTIABLE, INEXACT, INTEGER, NAMES, NUMERIC, REAL, format_dtypes
from opdef.core.functions import annotation_text, default_source, signature_of
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Output

SLOT_HEADINGS = ("Slot", "Role", "Shape", "Dtype", "Notes")
ATTR_HEADINGS = ("Attr", "Type", "Default", "Notes")
DTYPE_GROUPS = {
    "any": ALL,
    "numeric": NUMERIC,
    "real": REAL,
    "integer": INTEGER,
    "float or complex": DIFFERENTIABLE,
    "inexact": INEXACT,
}


def summary(doc: str) -> str:
    return doc.partition("\n\n")[0].replace("\n", " ")


def gradient_source(op: OpSchema) -> str:
    if not op.traits.differentiable:
        return "not differentiable"
    return op.grad_maker.__name__ if op.grad_maker else "through its composite" if op.composite else "missing"


def call_text(name: str, signature: inspect.Signature) -> str:
    """A function's signature without annotations."""
    empty = inspect.Parameter.empty
    return f"ops.{name}{inspect.Signature([one.replace(annotation=empty) for one in signature.parameters.values()])}"


def usage(op: OpSchema) -> str:
    return f"{', '.join(slot.arg for slot in op.outputs)} = {call_text(op.type, signature_of(op))}"


def slot_rows(op: OpSchema, name_groups: bool) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    slots: list[Input | Output] = [*op.inputs, *op.outputs]
    for slot in slots:
        role = ["optional"] * slot.optional + ["variadic"] * slot.variadic + [type(slot).__name__.lower()]
        notes = [slot.doc]
        if isinstance(slot, Input) and slot.is_body:
            rows.append((slot.name, "body" if slot.is_required else "optional body", "", "", slot.doc))
            continue
        if isinstance(slot, Input):
            groups = [name for name, group in DTYPE_GROUPS.items() if set(group) == set(slot.dtypes)]
            dtype = groups[0] if groups and (name_groups or groups == ["any"]) else format_dtypes(slot.dtypes)
            shape = "any"
            role += ["(shape only)"] * slot.shape_only
            notes += [f"Valid values: {slot.domain.name}." if slot.domain else ""]
        else:
            shape = "inferred"
            dtype = "inferred" if op.infer else "promoted" if op.traits.promote else "the first input's"
            notes += [f"The new value of {slot.updates.name}." if slot.updates else ""]
        dtype = dtype if slot.dtype is None else str(slot.dtype)
        rows.append((slot.name, " ".join(role), str(slot.pattern or shape), dtype, " ".join(filter(None, notes))))
    return rows


def attr_rows(op: OpSchema) -> list[tuple[str, ...]]:
    return [
        (name, _attr_type(attr), "required" if attr.required else repr(default_source(attr)), attr.doc)
        for name, attr in op.attrs.items()
    ]


def _attr_type(attr: AttrField) -> str:
    constraints = [f"{name}={value!r}" for name, value in attr.constraints.items()]
    return ", ".join([annotation_text(attr.annotation), *constraints])


def reference_page(ops: Sequence[OpSchema], functions: Mapping[str, Callable[..., Any]]) -> str:
    """Markdown for `ops`, grouped by the folder that declares them, and for the functions that are no ops."""
    subjects: dict[str, list[OpSchema]] = {}
    for op in ops:
        if not op.traits.internal:
            subjects.setdefault(op.declared_by.__module__.rpartition(".")[0], []).append(op)
    groups = [(name, ", ".join(NAMES[dtype] for dtype in dtypes)) for name, dtypes in DTYPE_GROUPS.items()]
    parts = [
        "# Op reference",
        "<!-- Generated from the op declarations by `python tools/generate.py`. Do not edit. -->",
        "In a shape, `...` stands for batch dims and `*S` for any run of dims. `opdef describe TYPE` prints the same "
        "facts, with the kernels that are installed. Dtypes come in these groups:",
        _table(("Group", "Dtypes"), groups),
        _table(
            ("Package", "Ops"),
            [
                *((name, _links([op.type for op in members])) for name, members in sorted(subjects.items())),
                ("Other functions", _links(sorted(functions.keys() - {op.type for op in ops}))),
            ],
        ),
    ]
    for name, members in sorted(subjects.items()):
        parts += [f"## {name}", *map(_op_section, members)]
    parts += ["## Other functions", "These are no op types: they build nodes of the ops above."]
    for name, function in sorted(functions.items()):
        call = call_text(name, inspect.signature(function))
        description = (inspect.getdoc(function) or "").partition("\n\nArgs:")[0]
        parts += [f"### {name}", f"`{call}`", description]
    internal = [(f"`{op.type}`", summary(op.doc)) for op in ops if op.traits.internal]
    about = "Gradients and passes build these, so printed and saved programs hold them. `opdef describe` tells more."
    parts += ["## Internal ops", about, _table(("Op", "Summary"), internal)] if internal else []
    return "\n\n".join(filter(None, parts)) + "\n"


def _op_section(op: OpSchema) -> str:
    slots = [
        (name, role, f"`{shape}`" if "[" in shape else shape, *rest) for name, role, shape, *rest in slot_rows(op, True)
    ]
    attrs = [(name, f"`{kind}`", f"`{default}`", doc) for name, kind, default, doc in attr_rows(op)]
    facts = f"Version {op.version}. Gradient: {gradient_source(op)}."
    if op.traits.in_place:
        facts += f" In place, on eager tensors: `ops.{op.type}_`."
    tables = [_table(SLOT_HEADINGS, slots), _table(ATTR_HEADINGS, attrs)]
    return "\n\n".join(filter(None, [f"### {op.type}", f"`{usage(op)}`", op.doc, *tables, facts]))


def _links(names: Sequence[str]) -> str:
    return ", ".join(f"[{name}](#{name})" for name in names)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows] if rows else []
    cells = ([cell.replace("|", "\\|").replace("\n", " ") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
