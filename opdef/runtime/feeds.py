"""Checks what a run is fed, and finds the sizes of the program's dims."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opdef.core.devices import HOST, Array, Device
from opdef.core.dims import Dim, DimLike, is_symbol, provably_differ, substitute
from opdef.core.dtypes import NAMES, as_dtype
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.literals import to_array
from opdef.core.meta import format_shape
from opdef.graph.variable import Variable


class FeedSignature(NamedTuple):
    """What a plan depends on of one feed."""

    shape: tuple[int, ...]
    device: Device


def prepare_feed(variable: Variable, value: Any, place: Device) -> tuple[Array, Device]:
    """`value` as an array of the declared dtype, and the device that it is on."""
    if variable.kind != "data":
        remedy = "; set it in Executor.scope" if variable.kind == "parameter" else ""
        raise InvalidArgumentError(f"only data can be fed, but {variable.name!r} is a {variable.kind}{remedy}")
    dtype = variable.meta.dtype
    if type(value) is np.ndarray and value.dtype == dtype:
        return value, HOST
    if place is not HOST and place.holds(value):
        if value.dtype != place.native_dtypes.get(dtype):
            check_cast(place.meta_of(value).dtype, variable)
            if dtype not in place.native_dtypes:
                return place.to_host(value).astype(dtype), HOST
            value = place.xp.astype(value, place.native_dtypes[dtype])
        return value, place
    subject = f"feed {variable.name!r}"
    if type(value) in (bool, int, float, complex, list, tuple, range) or isinstance(value, np.ma.MaskedArray):
        return to_array(value, subject, dtype), HOST
    try:
        array = np.asarray(value)
        given = as_dtype(array.dtype)
    except (OpdefError, TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgumentError(f"{subject} is a {type(value).__name__}, not an array of numbers: {error}") from None
    check_cast(given, variable)
    return array.astype(dtype, copy=False), HOST


def check_cast(given: Any, variable: Variable) -> None:
    if not np.can_cast(given, variable.dtype, "safe"):
        declared = NAMES[variable.dtype]
        raise InvalidArgumentError(
            f"feed {variable.name!r} is {NAMES[given]}, which does not cast safely to the declared {declared}; "
            f"convert it with .astype({declared!r}), or declare the data as {NAMES[given]}"
        )


def bind_dims(feeds: Mapping[Variable, FeedSignature]) -> dict[str, DimLike]:
    """The size of each dim name that the feeds decide."""
    for variable, feed in feeds.items():
        if len(feed.shape) != variable.ndim:
            raise _mismatch(variable, feed, f"its rank is {len(feed.shape)}, not {variable.ndim}")
    sizes: dict[str, DimLike] = {}
    deciders: dict[str, str] = {}
    dims = [
        (dim, size, variable)
        for variable, feed in feeds.items()
        for dim, size in zip(variable.shape, feed.shape, strict=True)
    ]
    for dim, size, variable in sorted(dims, key=lambda entry: not is_symbol(entry[0])):
        open_dim = substitute(dim, sizes)
        if isinstance(open_dim, Dim) and (solution := _solve(open_dim, size)) is not None:
            (name,) = open_dim.names
            sizes[name], deciders[name] = solution, variable.name
    for dim, size, variable in dims:
        if provably_differ(substitute(dim, sizes), size):
            known = [
                f"{name} is {sizes[name]} in {deciders[name]!r}"
                for name in sorted(getattr(dim, "names", ()))
                if name in sizes
            ]
            raise _mismatch(variable, feeds[variable], ", and ".join([f"{size} is not {dim}", *known]))
    return sizes


def _solve(dim: Dim, size: int) -> int | None:
    """The size of the one name in a dim such as `2*B + 1`."""
    factors = [factors for factors in dim.terms if factors]
    if len(factors) != 1 or len(factors[0]) != 1 or factors[0][0].function:
        return None
    solution, remainder = divmod(size - dim.terms.get((), 0), dim.terms[factors[0]])
    return solution if solution >= 0 and not remainder else None


def _mismatch(variable: Variable, feed: FeedSignature, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"feed {variable.name!r} must have shape {format_shape(variable.shape)}, "
        f"but it has shape {format_shape(feed.shape)} ({reason})"
    )
