"""Reads the values of `--feed`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opdef.cli.output import complain
from opdef.core.dtypes import bfloat16
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, suggestion
from opdef.files.archives import Archive, read_npy
from opdef.files.disk import explaining_os_errors
from opdef.files.json_format.text import parse_json, read_json
from opdef.files.json_format.values import decode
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
            continue
        with _opened(source) as contents:
            # `numpy.savez(file, array)` gives its one array this name.
            if isinstance(contents, Mapping) and list(contents) == ["arr_0"] and "arr_0" not in names:
                contents = contents["arr_0"]
            if isinstance(contents, Mapping):
                for key in contents:
                    if key in names:
                        _add(from_archives, key, contents[key])
                    else:
                        complain(f"warning: {key!r} in {source} is not data of the program{suggestion(key, names)}")
            elif len(names) == 1:
                _add(by_name, names[0], contents)
            else:
                raise InvalidArgumentError(f"--feed {option}: write NAME={option}; the program's data is {names}")
    return {name: _as_saved(value, program.var(name).dtype) for name, value in (from_archives | by_name).items()}


def _split(option: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Names and paths may both hold "="."""
    if starts := [name for name in names if option.startswith(f"{name}=")]:
        name = max(starts, key=len)
        return name, option[len(name) + 1 :]
    if "=" not in option or os.path.exists(os.path.expanduser(option)):
        return None, option
    name = option.partition("=")[0]
    raise NotFoundError(f"--feed: the program has no data {name!r}{suggestion(name, names)}")


def _add(feed: dict[str, Any], name: str, value: Any) -> None:
    if name in feed:
        raise InvalidArgumentError(f"--feed: {name!r} is given twice")
    feed[name] = value


def _value(name: str, source: str) -> Any:
    with _opened(source) as contents:
        if not isinstance(contents, Mapping):
            return contents
        if name not in contents and len(contents) != 1:
            raise NotFoundError(f"{source} has no array {name!r}{suggestion(name, contents)}")
        return contents[name if name in contents else next(iter(contents))]


@contextlib.contextmanager
def _opened(source: str) -> Iterator[Any]:
    """One value, or a mapping of values by name."""
    path = Path(os.path.expanduser(source))
    suffix = path.suffix.lower()
    if suffix == ".json":
        yield decode(read_json(path))
    elif suffix in (".npy", ".npz"):
        with explaining_os_errors(f"read {source}"), path.open("rb") as file:
            yield Archive(file, source) if suffix == ".npz" else read_npy(file, source)
    else:
        yield _literal(source)


def _literal(source: str) -> Any:
    with contextlib.suppress(OpdefError):
        if isinstance(value := decode(parse_json(os.fsencode(source))), int | float | complex | list):
            return value
    raise InvalidArgumentError(
        f"--feed cannot read {source!r}: give an .npy, .npz or .json file, "
        "or a number or list written in JSON, as in [[1.0, 0.5], [0.5, 2]]"
    )


def _as_saved(value: Any, declared: np.dtype[Any]) -> Any:
    """`numpy.save` writes bfloat16 as two bytes of no type."""
    untyped = isinstance(value, np.ndarray) and value.dtype == "V2"
    return value.view(bfloat16) if untyped and declared == bfloat16 else value
