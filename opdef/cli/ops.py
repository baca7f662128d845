"""`opdef ops` and `opdef describe`."""

import inspect
import re
from typing import Annotated, Any

import typer

from opdef.cli.app import AsJson, Imports, app
from opdef.cli.output import say, say_json, say_table
from opdef.core import registry
from opdef.core.dtypes import NAMES, format_dtypes
from opdef.core.errors import NotFoundError, suggestion
from opdef.core.plain_functions import plain_functions
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Output
from opdef.files import reference
from opdef.files.json_schema import attr_schema


@app.command()
def ops(
    text: Annotated[
        str, typer.Argument(metavar="[FILTER]", help="Part of a type, or the start of a word in its summary.")
    ] = "",
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """List the registered ops."""
    summaries = {op.type: reference.summary(op.doc) for op in registry.all_ops() if not op.traits.internal}
    word_start = re.compile(rf"(?<!\w){re.escape(text)}", re.IGNORECASE)
    found = {
        name: about for name, about in summaries.items() if text.lower() in name.lower() or word_start.search(about)
    }
    if as_json:
        say_json([{"type": name, "summary": summary} for name, summary in found.items()])
    elif found:
        say_table(("Op", "Summary"), found.items())
    else:
        say(f"no op matches {text!r}{suggestion(text, summaries)}")


@app.command()
def describe(
    op_type: Annotated[str, typer.Argument(metavar="OP", help="An op's type, such as eigh.")],
    as_json: AsJson = False,
    imports: Imports = None,
) -> None:
    """Show an op's slots, attrs, shapes, gradient and kernels."""
    try:
        op = registry.find_op(op_type)
    except NotFoundError:
        if op_type not in plain_functions:
            raise
        _describe_function(op_type, as_json)
        return
    if as_json:
        say_json(_facts(op))
        return
    say("\n\n".join(filter(None, [f"{op.type} (version {op.version})", reference.usage(op), op.doc])) + "\n")
    kernels = [
        (kernel.name, kernel.backend, kernel.layout, format_dtypes(kernel.dtypes), "tuned" if kernel.when else "")
        for kernel in op.kernels
    ]
    for headings, rows in (
        (reference.SLOT_HEADINGS, reference.slot_rows(op, name_groups=False)),
        (reference.ATTR_HEADINGS, reference.attr_rows(op)),
        (("Kernel", "Backend", "Layout", "Dtypes", "Notes"), kernels),
    ):
        if rows:
            say_table(headings, rows)
            say()
    if op.composite:
        say("Composite: other ops compute it where no kernel fits")
    elif not kernels:
        say("Kernels: none")
    say(f"Gradient: {reference.gradient_source(op)}")


def _describe_function(name: str, as_json: bool) -> None:
    function = plain_functions[name]
    usage, doc = reference.call_text(name, inspect.signature(function)), inspect.getdoc(function) or ""
    if as_json:
        say_json({"function": name, "usage": usage, "doc": doc})
    else:
        say(f"{name} (a function that builds nodes of other ops)\n\n{usage}\n\n{doc}")


def _facts(op: OpSchema) -> dict[str, Any]:
    return {
        "type": op.type,
        "version": op.version,
        "doc": op.doc,
        "usage": reference.usage(op),
        "inputs": list(map(_slot_facts, op.inputs)),
        "outputs": list(map(_slot_facts, op.outputs)),
        "attrs": [{"name": name, "required": attr.required, **attr_schema(attr)} for name, attr in op.attrs.items()],
        "gradient": reference.gradient_source(op),
        "composite": op.composite is not None,
        "kernels": [
            {
                "name": kernel.name,
                "backend": kernel.backend,
                "layout": kernel.layout,
                "dtypes": [NAMES[dtype] for dtype in kernel.dtypes],
                "tuned": kernel.when is not None,
            }
            for kernel in op.kernels
        ],
    }


def _slot_facts(slot: Input | Output) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "name": slot.name,
        "doc": slot.doc,
        "optional": slot.optional,
        "variadic": slot.variadic,
        "shape": slot.pattern and list(slot.pattern.tokens),
        "dtype": None if slot.dtype is None else str(slot.dtype),
    }
    if isinstance(slot, Input):
        facts["dtypes"] = None if slot.dtype else [NAMES[dtype] for dtype in slot.dtypes]
        facts["domain"] = slot.domain and slot.domain.name
    return facts
