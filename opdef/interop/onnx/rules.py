"""The kinds of entry in the table: how an ONNX op is read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from opdef.core.call import call_named
from opdef.core.operand import Operand
from opdef.files.entries import Reader, reader_of
from opdef.interop.onnx.format import FRAMEWORK
from opdef.interop.reading import Reading, from_signature
from opdef.interop.writing import Writing

F = TypeVar("F", bound=Callable[..., Any])

OLDEST_OPSET = 9
WRITTEN_OPSET = 21

READINGS: dict[str, Reading] = {}
WRITINGS: dict[str, Writing] = {}


class Site(NamedTuple):
    """What an entry may need to know of its node, beyond the inputs and attrs."""

    opset: int
    output_count: int


_site: ContextVar[Site] = ContextVar("opdef_onnx_site")
site = _site.get


@contextlib.contextmanager
def at_site(where: Site) -> Iterator[None]:
    token = _site.set(where)
    try:
        yield
    finally:
        _site.reset(token)


def reading_of(name: str) -> Reading | None:
    """A user's entry comes first, so that one added to the table later cannot take its place."""
    reader = reader_of(FRAMEWORK, name)
    return from_signature(reader) if reader else READINGS.get(name)


def reads(names: str, native: str, ignored: str = "") -> Callable[[F], F]:
    """Declare ONNX ops, in all their versions, by the signature of the function that builds them from native ones.

    Its positional parameters are the inputs in their order, and its keyword-only ones the attrs, annotated with the
    values that are supported. It returns the outputs in their order, or None to leave the node to the op's function
    body. Its docstring goes into the table in the docs.
    """

    def register(build: F) -> F:
        READINGS.update(dict.fromkeys(names.split(), from_signature(Reader(build, (), tuple(ignored.split())), native)))
        return build

    return register


def reads_plainly(name: str, native: str, inputs: int = 1) -> None:
    """Declare an op without attrs that differs from a native one only in its name."""

    def build(*operands: Operand) -> Any:
        return call_named(native, *operands)

    READINGS[name] = Reading(dict.fromkeys("XYZ"[:inputs], (True, False)), {}, [], [], build, native, "")
