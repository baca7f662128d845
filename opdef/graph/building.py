"""`program_guard`, and the variables that no op computes: data, constants and parameters."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from numpy.typing import ArrayLike, DTypeLike

from opdef.core.call import builder_of
from opdef.core.devices import Resident
from opdef.core.dims import DimLike
from opdef.core.dtypes import as_dtype
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta, as_shape
from opdef.core.node import active_builder, building
from opdef.core.operand import Operand
from opdef.core.tracing import Tracer
from opdef.graph.builder import ProgramBuilder
from opdef.graph.program import Program, builder_for
from opdef.graph.variable import Variable


@contextlib.contextmanager
def program_guard(program: Program) -> Iterator[Program]:
    """Add every op called inside the `with` block to `program`."""
    if not isinstance(program, Program):
        raise InvalidArgumentError(f"program_guard takes a Program, not {type(program).__name__}")
    with building(builder_for(program)):
        yield program


def data(name: str, shape: Sequence[DimLike | str | None], dtype: DTypeLike = "float32") -> Variable:
    """A variable that each run feeds. A dim is a size, an expression such as "2*B", or -1 or None."""
    program = _current_program("data")
    try:
        meta = TensorMeta(as_shape(shape), as_dtype(dtype))
    except OpdefError as error:
        raise error.at(f"data {name!r}", None) from None
    return program.declare(name, meta, "data")


def constant(a: ArrayLike) -> Operand:
    """A fixed value. It is copied, so later changes to `a` do not reach the program."""
    return builder_of([]).constant(to_array(a, "a constant"))


def parameter(name: str, a: ArrayLike) -> Variable:
    """A trainable value, which starts as a copy of `a` and then lives in the Executor's scope."""
    program = _current_program("parameter")
    stored = Resident(to_array(a, f"parameter {name!r}"))
    return program.declare(name, stored.meta, "parameter", stored)


def _current_program(function: str) -> ProgramBuilder:
    builder = active_builder()
    while isinstance(builder, Tracer):
        builder = builder.outer
    if not isinstance(builder, ProgramBuilder):
        raise PreconditionNotMetError(f"opdef.{function} must be called inside `with opdef.program_guard(program):`")
    return builder
