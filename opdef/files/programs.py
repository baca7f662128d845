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
from opdef.files.formats import all_formats, register_format
from opdef.files.json_format import JsonFormat
from opdef.files.problems import Problem, raise_errors
from opdef.graph.program import Program, Reference

PathLike: TypeAlias = str | os.PathLike[str]

register_format(JsonFormat())


def save(
    program: Program,
    path: PathLike,
    fetch_list: Reference | Sequence[Reference] | None = None,
    scope: Mapping[str, ArrayLike] | None = None,
) -> None:
    """Write the whole program in the format that the extension of `path` names.

    Args:
        fetch_list: What the loaded program computes by default; if left out, `program.fetch_names`.
        scope: An Executor's scope. Parameters found in it are saved with their current values, and the
            others with their initial ones.
    """
    if not isinstance(program, Program):
        raise InvalidArgumentError(f"save takes a Program and then a path, not {type(program).__name__}")
    if not isinstance(scope, Mapping | None):
        raise InvalidArgumentError(f"scope is a mapping such as executor.scope, not {type(scope).__name__}")
    target = _as_path(path)
    file_format = next((one for one in all_formats() if one.suffix == target.suffix.lower()), None)
    if file_format is None:
        raise InvalidArgumentError(f"cannot save {target}: the name must end with {_suffixes()}")
    wanted: Any = program.fetch_names if fetch_list is None else fetch_list
    fetch_names = [program.var(one).name for one in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    with explaining_os_errors(f"save {target}"), collector_paused():
        file_format.write(program, target, fetch_names, _current_values(program, scope or {}))


def load(path: PathLike) -> Program:
    """Read a saved program, or raise an error that lists everything wrong with it.

    Nothing that the file names is imported or run: import your own ops first.
    """
    program, problems = read(path)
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


def read(path: PathLike) -> tuple[Program | None, list[Problem]]:
    """The program, unless it has errors, and its problems."""
    source = _as_path(path)
    try:
        with explaining_os_errors("read it"), collector_paused():
            program, problems = _read_claimed(source)
    except OpdefError as error:
        program, problems = None, [Problem("", str(error), error_type=type(error))]
    except MemoryError:
        program, problems = None, [Problem("", "it does not fit in memory", error_type=ResourceExhaustedError)]
    return program, [dataclasses.replace(problem, file=problem.file or str(source)) for problem in problems]


def _read_claimed(path: Path) -> tuple[Program | None, list[Problem]]:
    if not path.exists():
        # Paddle's own loaders take a model's name without its extension.
        longer = [path.name + one.suffix for one in all_formats() if os.path.isfile(f"{path}{one.suffix}")]
        raise NotFoundError("there is no such file or folder" + (f"; did you mean {longer[-1]}?" if longer else ""))
    for file_format in all_formats():
        if file_format.claims(path):
            return file_format.read(path)
    if path.is_dir():
        raise InvalidArgumentError(f"this is a folder; name the {_suffixes()} file to read")
    raise InvalidArgumentError(f"the name of a program file ends with {_suffixes()}")


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgumentError(f"expected a path, not {type(path).__name__}")
    if "\0" in str(path):
        raise InvalidArgumentError(f"a path cannot hold a null character, but {str(path)!r} does")
    return Path(os.path.expanduser(path))


def _suffixes() -> str:
    return " or ".join(file_format.suffix for file_format in all_formats())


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
