"""Users' entries for other frameworks' formats: how a foreign op is read, and how an op of ours is written."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from opdef.core import registry
from opdef.core.decorators import check_signature
from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.operand import Operand
from opdef.core.plugins import load_plugins
from opdef.files.formats import Format, all_formats

F = TypeVar("F", bound=Callable[..., Any])


class ForeignOp(NamedTuple):
    """A node of another format, as a `writes` function returns it."""

    type: str
    inputs: Mapping[str, Operand | list[Operand] | None]
    """What each of its input slots reads."""
    outputs: Sequence[str] = ("Out",)
    """The slots that give the op's outputs, in their order. Further slots get a variable that nothing reads."""
    attrs: Mapping[str, Any] = {}


class Reader(NamedTuple):
    build: Callable[..., Any]
    outputs: tuple[str, ...]
    ignored: tuple[str, ...]


_readers: dict[tuple[str, str], Reader] = {}
registry.tables.append(_readers)


def reads(
    format: str,
    foreign_type: str,
    *,
    outputs: Sequence[str] = ("Out",),
    ignored: Sequence[str] = (),
    replace: bool = False,
) -> Callable[[F], F]:
    """Register `def read(X, Bias=None, *, axis: int = -1)`, which builds a foreign op from ours.

    Its positional parameters are the foreign op's input slots. Its keyword-only ones are the attrs, annotated with
    the values that it supports. A node with any other slot, attr or value is refused.

    Args:
        format: Such as "paddle".
        outputs: The slots of the function's results. The foreign op's other outputs must not be read.
        ignored: Attrs that have no effect on those results.
    """
    foreign_format(format)
    for name, names in (("outputs", outputs), ("ignored", ignored)):
        if isinstance(names, str):
            raise InvalidArgumentError(f"{name} is a list: write {name}=[{names!r}]")

    def register(build: F) -> F:
        role = f"the {format} reader of {foreign_type}"
        for one in inspect.signature(build).parameters.values():
            is_attr = one.kind is one.KEYWORD_ONLY and one.annotation is not one.empty
            if not is_attr and one.kind is not one.POSITIONAL_OR_KEYWORD:
                raise InvalidArgumentError(
                    f"{role} takes `{one}`; name each input slot, and after a * each attr with its type"
                )
        old = _readers.get((format, foreign_type))
        registry.check_may_replace(old and old.build, build, role, replace)
        _readers[format, foreign_type] = Reader(build, tuple(outputs), tuple(ignored))
        return build

    return register


def writes(format: str, op: OpReference, *, replace: bool = False) -> Callable[[F], F]:
    """Register `def write(X, *, axis)`, which takes what a composite takes, for saving the op in a foreign format.

    It returns a `ForeignOp`, or the op's results built from other ops, or None to leave the call to the composite.
    """
    foreign_format(format)
    schema = schema_of(op)

    def register(write: F) -> F:
        check_signature(schema, write, f"{format} writer", [slot.python_name for slot in schema.inputs])
        registry.check_may_replace(schema.writers.get(format), write, f"the {format} writer of {schema.type}", replace)
        schema.writers[format] = write
        return write

    return register


def reader_of(format: str, foreign_type: str) -> Reader | None:
    load_plugins()
    return _readers.get((format, foreign_type))


def foreign_format(name: str) -> Format:
    formats = {one.framework: one for one in all_formats() if one.framework}
    if name not in formats:
        raise NotFoundError(f"there is no foreign format {name!r}{suggestion(name, formats)}")
    return formats[name]
