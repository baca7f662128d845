"""Finds how a legacy op is read: by a user's entry, or by the table's."""

import functools
import inspect
import typing

from opdef.core.attrs import REQUIRED
from opdef.files.entries import Reader, reader_of
from opdef.interop.paddle.format import FRAMEWORK
from opdef.interop.paddle.rules import READINGS, Reading


def reading_of(legacy: str) -> Reading | None:
    """A user's entry comes first, so that one added to the table later cannot take its place."""
    reader = reader_of(FRAMEWORK, legacy)
    return _from_signature(reader, "") if reader else READINGS.get(legacy)


@functools.cache
def _from_signature(reader: Reader, native: str) -> Reading:
    build = reader.build
    hints = typing.get_type_hints(build, include_extras=True)
    parameters = inspect.signature(build).parameters.values()
    inputs = {
        one.name.replace("_GRAD", "@GRAD"): (one.default is one.empty, "Sequence" in str(hints.get(one.name)))
        for one in parameters
        if one.kind is one.POSITIONAL_OR_KEYWORD
    }
    attrs = {
        one.name: (hints[one.name], REQUIRED if one.default is one.empty else one.default)
        for one in parameters
        if one.kind is one.KEYWORD_ONLY
    }
    return Reading(inputs, attrs, list(reader.outputs), list(reader.ignored), build, native, build.__doc__ or "")
