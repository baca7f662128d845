"""Reads the values of `--feed`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opdef.cli.output import complain
from opdef.core.dtypes import bfloat16
from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.graph.archives import read_npy, read_npz
from opdef.graph.disk import explaining_os_errors
from opdef.graph.program import Program


def read_feeds(program: Program, options: Sequence[str]) -> dict[str, Any]:
    """A value given by name takes the place of one from an archive."""
    names = program.feed_names
    by_name: dict[str, Any] = {}
    from_archives: dict[str, Any] = {}
    for option in options:
        name, source = _split(option, names)
        if name is not None:
            _add(by_name, name, _value(name, source))
        elif _is_archive(source):
            for key, array in _read(source).items():
                if key in names:
                    _add(from_archives, key, array)
                else:
                    complain(f"warning: {key!r} in {source} is not data of the program{suggestion(key, names)}")
        elif len(names) == 1:
            _add(by_name, names[0], _value(names[0], source))
        else:
            raise InvalidArgumentError(f"--feed {option}: write NAME={option}; the program's data is {names}")
    return {name: _as_saved(value, program.var(name).dtype) for name, value in (from_archives | by_name).items()}


def _split(option: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Names and paths may both hold "="."""
    if starts := [name for name in names if option.startswith(f"{name}=")]:
        name = max(starts, key=len)
        return name, option[len(name) + 1 :]
    if "=" not in option or Path(option).exists():
        return None, option
    name = option.partition("=")[0]
    raise NotFoundError(f"--feed: the program has no data {name!r}{suggestion(name, names)}")


def _add(feed: dict[str, Any], name: str, value: Any) -> None:
    if name in feed:
        raise InvalidArgumentError(f"--feed: {name!r} is given twice")
    feed[name] = value


def _value(name: str, source: str) -> Any:
    try:
        literal = json.loads(source)
    except (ValueError, RecursionError):
        literal = None
    if isinstance(literal, int | float | list):
        return literal
    if source.startswith("[") and source.endswith("]"):
        raise InvalidArgumentError(f"--feed {name}: a list is written in JSON, as in [[1.0, 0.5], [0.5, 2]]")
    if not _is_archive(source):
        with explaining_os_errors(f"read {source}"), Path(source).expanduser().open("rb") as file:
            return read_npy(file, source)
    arrays = _read(source)
    if name not in arrays and len(arrays) != 1:
        raise NotFoundError(f"{source} has no array {name!r}{suggestion(name, arrays)}")
    return arrays[name] if name in arrays else arrays.popitem()[1]


def _is_archive(source: str) -> bool:
    return source.lower().endswith(".npz")


def _read(source: str) -> dict[str, Any]:
    with explaining_os_errors(f"read {source}"), Path(source).expanduser().open("rb") as file:
        return read_npz(file, source)


def _as_saved(value: Any, declared: np.dtype[Any]) -> Any:
    """`numpy.save` writes bfloat16 as two bytes of no type."""
    untyped = isinstance(value, np.ndarray) and value.dtype == "V2"
    return value.view(bfloat16) if untyped and declared == bfloat16 else value
