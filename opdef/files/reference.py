"""What the reference pages and `opdef describe` say of an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opdef.core.attrs import AttrField
from opdef.core.dtypes import (
    ALL,
    BOOL,
    DIFFERENTIABLE,
    FLOATING,
    HALF,
    INEXACT,
    INTEGER,
    NAMES,
    NUMERIC,
    REAL,
    format_dtypes,
)
from opdef.core.functions import annotation_text, default_source, signature_of
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Output

SLOT_HEADINGS = ("Slot", "Role", "Shape", "Dtype", "Notes")
ATTR_HEADINGS = ("Attr", "Type", "Default", "Notes")
DTYPE_GROUPS = {
    "any": ALL,
    "numeric": NUMERIC,
    "real": REAL,
    "real or bool": (*BOOL, *REAL),
    "integer": INTEGER,
    "float": (*HALF, *FLOATING),
    "float or complex": DIFFERENTIABLE,
    "inexact": INEXACT,
}
SUBJECT_TITLES = {
    "indexing": "Indexing",
    "linalg": "Linear algebra",
    "math": "Math, reductions and random numbers",
    "nn": "Neural network layers",
    "optim": "Optimizer updates",
    "shape": "Creating and rearranging tensors",
}
INDEX_INTRO = """\
These pages list the built-in functions of `opdef.ops`. `opdef describe TYPE` prints an op's entry in a terminal,
along with the kernels that are installed. Printed and saved programs also hold [internal ops](internal.md), which you
need not call yourself."""
SUBJECT_INTRO = "The [index](README.md) lists the other subjects, and says [how to read an entry](README.md#notation)."
INTERNAL_INTRO = """\
Gradients, loops and the executor's passes build these ops, so you may meet them in a printed or saved program.
`opdef describe TYPE` prints the slots and attrs of each. The [index](README.md) lists the ops that you call."""
NOTATION = """\
## Notation

An entry starts with the Python call. Its tables use the names that a saved program has:

- A **slot** is a tensor that the op takes or returns. Its name in Python follows in brackets, unless that is the
  same in lower case. A variadic slot holds a list of tensors.
- An **attr** is a setting, such as `axis`, that is fixed when the program is built.
- In a **shape**, `...` stands for batch dims, which broadcast. `*S` stands for any run of dims. A name such as `N` has
  the same size wherever it appears. A dim marked `?` may be absent.
- A **promoted** dtype is the one that NumPy's rules give for the inputs. An **inferred** shape or dtype follows the
  op's description.
- A **tested domain** is where the [checker](../checker.md) tests the op and its derivatives. The op may accept other
  values too, as `relu` accepts 0. Its description says what it refuses.

An entry without tables is a Python function that calls other ops. Inputs accept these groups of dtypes:"""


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
            notes += [f"Tested domain: {slot.domain.name}." if slot.domain else ""]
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


def reference_pages(ops: Sequence[OpSchema], functions: Mapping[str, Callable[..., Any]]) -> dict[str, str]:
    """Markdown by file name: an index, a page for each folder that declares ops, and a page of the internal ops."""
    offered = {op.type: op for op in ops if not op.traits.internal}
    owners = {**{name: op.declared_by for name, op in offered.items()}, **functions}
    subjects: dict[str, list[str]] = {}
    for name, owner in sorted(owners.items()):
        subjects.setdefault(owner.__module__.rpartition(".")[0], []).append(name)
    pages, index = {}, []
    for package, names in sorted(subjects.items()):
        folder = package.rpartition(".")[2]
        title, file = SUBJECT_TITLES.get(folder, folder), f"{folder}.md"
        index += [f"## [{title}]({file})", _links(names, file)]
        sections = (_section(name, offered.get(name), functions.get(name)) for name in names)
        pages[file] = _page(title, SUBJECT_INTRO, _links(names, ""), *sections)
    internal = [(f"`{op.type}`", summary(op.doc)) for op in ops if op.traits.internal]
    groups = [(name, ", ".join(NAMES[dtype] for dtype in dtypes)) for name, dtypes in DTYPE_GROUPS.items()]
    return {
        "README.md": _page("Op reference", INDEX_INTRO, *index, NOTATION, _table(("Group", "Dtypes"), groups)),
        **pages,
        "internal.md": _page("Internal ops", INTERNAL_INTRO, _table(("Op", "Summary"), internal)),
    }


def _page(title: str, *parts: str) -> str:
    notice = "<!-- Generated from the op declarations by `python tools/generate.py`. Do not edit. -->"
    return "\n\n".join(filter(None, [f"# {title}", notice, *parts])) + "\n"


def _section(name: str, op: OpSchema | None, function: Callable[..., Any] | None) -> str:
    """Where a function stands in front of an op of its name, `ops.<name>` is the function."""
    parts = [f"## {name}"]
    if function:
        description = (inspect.getdoc(function) or "").partition("\n\nArgs:")[0]
        parts += [f"`{call_text(name, inspect.signature(function))}`", description]
    if op:
        parts += [f"A program holds this as the op type `{name}`:" if function else f"`{usage(op)}`", *_details(op)]
    return "\n\n".join(filter(None, parts))


def _details(op: OpSchema) -> list[str]:
    names = [x.name if x.arg == x.python_name.lower() else f"{x.name} (`{x.arg}`)" for x in (*op.inputs, *op.outputs)]
    slots = [
        (name, role, f"`{shape}`" if "[" in shape else shape, *rest)
        for name, (_, role, shape, *rest) in zip(names, slot_rows(op, True), strict=True)
    ]
    attrs = [(name, f"`{kind}`", f"`{default}`", doc) for name, kind, default, doc in attr_rows(op)]
    facts = f"Version {op.version}. Gradient: {gradient_source(op)}."
    if op.traits.in_place:
        facts += f" In place, on eager tensors: `ops.{op.type}_`."
    return [op.doc, _table(SLOT_HEADINGS, slots), _table(ATTR_HEADINGS, attrs), facts]


def _links(names: Sequence[str], file: str) -> str:
    return ", ".join(f"[{name}]({file}#{name})" for name in names)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows] if rows else []
    cells = ([cell.replace("|", "\\|").replace("\n", " ") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
