"""Brings in a user's ops."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError
from opdef.core.origin import PACKAGE_FOLDER


def import_user_module(module_or_file: str) -> ModuleType:
    """Import a `.py` file, or a module by name as Python would from the working folder."""
    path = Path(module_or_file)
    is_file = path.suffix == ".py" or path.name != module_or_file
    if is_file and not path.exists():
        raise NotFoundError(f"cannot import {module_or_file}: there is no such file")
    path = path.resolve().parent if path.name == "__init__.py" else path.resolve()
    folder = str(path.parent) if is_file else os.getcwd()
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        return _import_file(path) if is_file else importlib.import_module(module_or_file)
    except (Exception, SystemExit) as error:
        raise InvalidArgumentError(f"cannot import {module_or_file}: {_describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    source = path / "__init__.py" if path.is_dir() else path
    name = path.stem.replace(".", "_")
    # The file keeps its own name, so that importing it both ways runs it once, unless another module has that name.
    while (taken := _source_of(name)) and taken != str(source):
        name += "_"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, source)
    if spec is None or spec.loader is None:
        raise InvalidArgumentError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _source_of(name: str) -> str | None:
    """Where `import name` would lead, if anywhere."""
    if name in sys.modules:
        return os.path.realpath(getattr(sys.modules[name], "__file__", None) or "built-in")
    spec = importlib.util.find_spec(name)
    return os.path.realpath(spec.origin) if spec and spec.origin else None


def _describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, OpdefError) else f"{type(error).__name__}: {error}"
    in_user_code = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.name == "<module>" and not frame.filename.startswith((PACKAGE_FOLDER, "<"))
    ]
    if not in_user_code:
        return text
    frame = in_user_code[-1]
    return f"{text}\n  at {os.path.basename(frame.filename)}:{frame.lineno}: {frame.line}"
