"""`save`, `load` and `validate`, for every registered format."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

from opdef.core.collector import collector_paused
from opdef.core.devices import HOST
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, ResourceExhaustedError
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta
from opdef.files.disk import explaining_os_errors
from opdef.files.formats import Format, all_formats, ends_of, register_format
from opdef.files.json_format import JsonFormat
from opdef.files.problems import Problem, raise_errors, with_repeats_counted
from opdef.graph.program import Program, Reference

PathLike: TypeAlias = str | os.PathLike[str]

register_format(JsonFormat())


def save(
    program: Program,
    path: PathLike,
    fetch_list: Reference | Sequence[Reference] | None = None,
    scope: Mapping[str, ArrayLike] | None = None,
    format: str | None = None,
) -> None:
    """Write the whole program in the format that the extension of `path` names.

    Args:
        fetch_list: What the loaded program computes by default; if left out, `program.fetch_names`.
        scope: An Executor's scope. Parameters found in it are saved with their current values, and the
            others with their initial ones.
        format: "opdef", "onnx" or "paddle", whatever the extension.
    """
    if not isinstance(program, Program):
        remedy = "; opdef.function(f).program(*args) gives that of a function" * callable(program)
        raise InvalidArgumentError(f"save takes a Program and then a path, not {type(program).__name__}{remedy}")
    if not isinstance(scope, Mapping | None):
        raise InvalidArgumentError(f"scope is a mapping such as executor.scope, not {type(scope).__name__}")
    target = _as_path(path)
    by_suffix = next((one for one in all_formats() if one.suffix == target.suffix.lower()), None)
    file_format = by_suffix if format is None else _named(format)
    if file_format is None:
        raise InvalidArgumentError(f"cannot save {target}: the name must end with {_suffixes(all_formats())}")
    wanted: Any = program.fetch_names if fetch_list is None else fetch_list
    fetch_names = [program.var(one).name for one in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    with explaining_os_errors(f"save {target}"), collector_paused():
        file_format.write(program, target, fetch_names, _current_values(program, scope or {}))


def load(path: PathLike, format: str | None = None) -> Program:
    """Read a saved program, or raise an error that lists everything wrong with it.

    Nothing that the file names is imported or run: import your own ops first.

    Args:
        path: A file, whose content tells its format, or a folder that holds one model.
        format: "opdef", "onnx" or "paddle", to read it as that format only.
    """
    program, problems = read(path, format)
    raise_errors(problems)
    assert program is not None
    return program


def validate(program_or_path: Program | PathLike) -> list[Problem]:
    """Every problem of a file or a program, each with its place; empty when it is valid."""
    if not isinstance(program_or_path, Program):
        return read(program_or_path)[1]
    # Each node was checked when it was added, so only what can be assigned later may be wrong.
    problems = []
    for index, name in enumerate(program_or_path.fetch_names):
        try:
            program_or_path.var(name)
        except OpdefError as error:
            problems.append(Problem(f"fetch_names[{index}]", error.message, error_type=type(error)))
    return problems


def read(path: PathLike, format: str | None = None) -> tuple[Program | None, list[Problem]]:
    """The program and its problems. Beside an error, the program is None, or is fit only to be shown."""
    source, formats = _as_path(path), all_formats() if format is None else [_named(format)]
    try:
        with explaining_os_errors("read it"), collector_paused():
            file_format, source = _model_at(source, formats)
            program, problems = file_format.read(source)
    except OpdefError as error:
        program, problems = None, [Problem("", str(error), error_type=type(error))]
    except MemoryError:
        program, problems = None, [Problem("", "it does not fit in memory", error_type=ResourceExhaustedError)]
    return program, [dataclasses.replace(one, file=one.file or str(source)) for one in with_repeats_counted(problems)]


def _named(name: str) -> Format:
    for file_format in all_formats():
        if file_format.name == name:
            return file_format
    names = ", ".join(repr(file_format.name) for file_format in all_formats())
    raise InvalidArgumentError(f"format must be one of {names}, not {name!r}")


def _model_at(path: Path, formats: Sequence[Format]) -> tuple[Format, Path]:
    """The format that reads a path, and what it reads: of a folder, that may be the only model in it."""
    if not path.exists():
        # Paddle's own loaders take a model's name without its extension.
        longer = [path.name + one.suffix for one in formats if os.path.isfile(f"{path}{one.suffix}")]
        raise NotFoundError("there is no such file or folder" + (f"; did you mean {longer[-1]}?" if longer else ""))
    if file_format := _recognizing(path, formats) or next((one for one in formats if one.claims(path)), None):
        return file_format, path
    if path.is_dir():
        return _model_at(_only_model(path, formats), formats)
    if len(formats) == 1:
        return formats[0], path
    raise InvalidArgumentError(f"neither its content nor its name is that of a {_suffixes(formats)} file")


def _recognizing(path: Path, formats: Sequence[Format]) -> Format | None:
    ends = ends_of(path)
    return next((one for one in formats if one.recognizes(ends)), None)


def _only_model(folder: Path, formats: Sequence[Format]) -> Path:
    """If no file's content is that of a model, names decide, so that a damaged model gets its reader's message."""
    files = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and os.access(path, os.R_OK))
    models = [path for path in files if _recognizing(path, formats)]
    if not models:
        named = [path for path in files if path.is_file() and any(one.claims(path) for one in formats)]
        # Models come with settings and vocabularies in JSON.
        models = [path for path in named if path.suffix.lower() != ".json"] or (named if len(named) == 1 else [])
    if len(models) > 1:
        raise InvalidArgumentError(f"the folder holds several models; name one of {', '.join(x.name for x in models)}")
    if not models:
        raise InvalidArgumentError(f"the folder holds no model, which would be a {_suffixes(formats)} file")
    return models[0]


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgumentError(f"expected a path, not {type(path).__name__}")
    if "\0" in str(path):
        raise InvalidArgumentError(f"a path cannot hold a null character, but {str(path)!r} does")
    return Path(os.path.expanduser(path))


def _suffixes(formats: Sequence[Format]) -> str:
    return " or ".join(file_format.suffix for file_format in formats)


def _current_values(program: Program, scope: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    values = {}
    for name, variable in program.global_block().vars.items():
        if variable.kind == "parameter" and name in scope:
            values[name] = to_array(scope[name], f"parameter {name!r}")
            if (found := TensorMeta(values[name].shape, values[name].dtype)) != variable.meta:
                raise InvalidArgumentError(
                    f"parameter {name!r} is {variable.meta} in the program, but {found} in the scope"
                )
        elif variable.stored:
            values[name] = variable.stored.on(HOST)
    return values
