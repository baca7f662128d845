"""Run-time flags, from `opdef.flags(...)` or `OPDEF_<NAME>` in the environment."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, get_type_hints

import numpy as np
import pydantic

from opdef.core.errors import InvalidArgumentError, suggestion
from opdef.core.locks import loading


class Flags(NamedTuple):
    use_stride_kernel: bool = True
    check_nan_inf: bool = False
    host_fallback: bool = True
    num_threads: int | None = None
    memory_limit: int | None = None
    no_answer: Literal["raise", "nan"] = "raise"


_overrides: ContextVar[Flags | None] = ContextVar("opdef_flags", default=None)


def current_flags() -> Flags:
    return _overrides.get() or _from_environment()


@contextlib.contextmanager
def flags(**values: Any) -> Iterator[None]:
    """Set flags for the current thread, inside a `with` block.

    Args:
        use_stride_kernel: View ops such as `real` return views. When False they copy.
        check_nan_inf: Stop at the first op that returns NaN or infinity.
        host_fallback: An op with no kernel for the device runs on the host. When False it is refused.
        num_threads: The most threads a run uses; by default, the CPUs that the process may use, or fewer if BLAS has
            been limited to fewer.
        memory_limit: Refuse a run whose predicted peak is more than this many bytes; by default, on the CPU,
            what the machine, container or job has.
        no_answer: What a finite matrix gets for which an op has no result, as a singular one has no inverse. With
            "nan" it gets NaN, and the rest of its batch is computed.
    """
    for name in values.keys() - Flags._fields:
        raise InvalidArgumentError(f"there is no flag {name!r}{suggestion(name, Flags._fields)}")
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
    checked = {name: _parse(name, f"flag {name}", value, strict=True) for name, value in plain.items()}
    token = _overrides.set(current_flags()._replace(**checked))
    try:
        yield
    finally:
        _overrides.reset(token)


@functools.cache
def _from_environment() -> Flags:
    variables = {name: f"OPDEF_{name.upper()}" for name in Flags._fields}
    return Flags(
        **{
            name: _parse(name, variable, os.environ[variable], strict=False)
            for name, variable in variables.items()
            if os.environ.get(variable)
        }
    )


@functools.cache
@loading()
def _adapter(name: str) -> pydantic.TypeAdapter[Any]:
    is_count = Flags._field_defaults[name] is None
    return pydantic.TypeAdapter(pydantic.PositiveInt | None if is_count else get_type_hints(Flags)[name])


def _parse(name: str, subject: str, value: Any, strict: bool) -> Any:
    try:
        return _adapter(name).validate_python(value, strict=strict)
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        raise InvalidArgumentError(f"{subject} cannot be {value!r}: {reason}") from None
