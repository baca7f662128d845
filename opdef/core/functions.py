"""The Python function of an op, with the signature and docstring that follow from its schema."""

from __future__ import annotations

import enum
import functools
import inspect
import textwrap
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Union

import numpy as np

from opdef.core.attr_types import Accepts
from opdef.core.attrs import AttrField
from opdef.core.call import call_op
from opdef.core.dtypes import ALL, format_dtypes
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Output, Slot


class _Source(str):
    """Text that `inspect` prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


@functools.cache
def function_of(schema: OpSchema) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return call_op(schema, *args, **kwargs)

    function.__name__ = function.__qualname__ = schema.type
    function.__module__ = "opdef.ops"
    function.__doc__ = docstring_of(schema)
    function.__dict__["__signature__"] = signature_of(schema)
    return function


def signature_of(schema: OpSchema) -> inspect.Signature:
    """Inputs, then attrs. What must be given but follows a default can only be given by name."""
    empty = inspect.Parameter.empty
    entries: list[tuple[str, str, Any, bool]] = [
        (slot.arg, _input_annotation(slot), empty if slot.is_required else None, False) for slot in schema.inputs
    ] + [
        (
            name,
            annotation_text(attr.annotation),
            empty if attr.required else default_source(attr),
            attr.keyword_only,
        )
        for name, attr in sorted(schema.attrs.items(), key=lambda item: item[1].keyword_only)
    ]
    parameters: list[inspect.Parameter] = []
    by_name = False
    for name, annotation, default, keyword_only in entries:
        follows_default = bool(parameters) and parameters[-1].default is not empty
        by_name = by_name or keyword_only or (default is empty and follows_default)
        kind = inspect.Parameter.KEYWORD_ONLY if by_name else inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=_Source(annotation)))
    returns = schema.result_type.__name__ if len(schema.outputs) > 1 else output_annotation(schema.outputs[0])
    return inspect.Signature(parameters, return_annotation=_Source(returns))


def docstring_of(schema: OpSchema) -> str:
    arguments = [(slot.arg, describe_slot(slot)) for slot in schema.inputs]
    arguments += [(name, attr.doc) for name, attr in schema.attrs.items() if attr.doc]
    results = [(slot.arg, describe_slot(slot)) for slot in schema.outputs]
    sections = [schema.doc]
    for title, entries in (("Args", arguments), ("Returns", results)):
        lines = [
            textwrap.fill(f"{name}: {text}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, text in entries
            if text
        ]
        sections.append("\n".join([f"{title}:", *lines]) if lines else "")
    return "\n\n".join(filter(None, sections))


def describe_slot(slot: Input | Output) -> str:
    facts = [f"shape {slot.pattern}"] if slot.pattern else []
    if slot.dtype is not None:
        facts.append(str(slot.dtype))
    if isinstance(slot, Input):
        if slot.dtype is None and slot.dtypes != ALL:
            facts.append(format_dtypes(slot.dtypes))
        if slot.domain:
            facts.append(slot.domain.name)
    return " ".join(filter(None, [slot.doc, f"({'; '.join(facts)})" if facts else ""]))


def output_annotation(slot: Output) -> str:
    return "list[Operand]" if slot.variadic else _slot_annotation(slot, "Operand", "list")


def annotation_text(annotation: Any) -> str:
    """An attr's type as its callers see it."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        stated = [extra.annotation for extra in args[1:] if isinstance(extra, Accepts)]
        return stated[-1] if stated else annotation_text(args[0])
    if origin in (Union, types.UnionType):
        return " | ".join(map(annotation_text, args))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, args))}]"
    if origin in (list, Sequence) or (origin is tuple and args[-1:] == (...,)):
        return f"Sequence[{annotation_text(args[0])}]"
    if origin is tuple:
        return f"tuple[{', '.join(map(annotation_text, args))}]"
    return "None" if annotation in (None, type(None)) else getattr(annotation, "__name__", str(annotation))


def default_source(attr: AttrField) -> Any:
    default = attr.default
    return (
        str(default) if isinstance(default, np.dtype) else default.value if isinstance(default, enum.Enum) else default
    )


def _input_annotation(slot: Input) -> str:
    if slot.is_body:
        return "Callable[..., Any]" + " | None" * (not slot.is_required)
    return _slot_annotation(slot, "OperandLike", "Sequence")


def _slot_annotation(slot: Slot, element: str, container: str) -> str:
    annotation = f"{container}[{element}]" if slot.variadic else element
    return f"{annotation} | None" if slot.optional else annotation
