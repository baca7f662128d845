"""Plugins: installed packages that add ops, kernels and devices through the `opdef.plugins` entry point."""

from __future__ import annotations

import contextvars
import functools
import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from opdef.core.locks import loading, new_lock
from opdef.core.origin import user_frame

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "opdef.plugins"
built_in_packages: list[str] = []
"""`import opdef` fills this once all its names exist. Plugins need those, so they wait until then."""

_lock = new_lock()
_loading = _finished = False
_tried: set[tuple[str, str]] = set()


class PluginWarning(RuntimeWarning):
    """An installed plugin could not be loaded."""


@functools.cache
def load_built_ins() -> None:
    """The built-in ops, tuned kernels and devices come first, and like plugins, only when something needs them."""
    with loading():
        for package in built_in_packages:
            importlib.import_module(package)


def load_plugins() -> None:
    """Load each plugin, once. Whatever looks up an op or a device calls this, so `import opdef` need not."""
    global _loading, _finished
    if _finished or not built_in_packages:
        return
    load_built_ins()
    with loading(), _lock:
        from importlib.metadata import entry_points

        if _loading or _finished:
            return
        found = () if os.environ.get("OPDEF_NO_PLUGINS") else entry_points(group=GROUP)
        entries = {(entry.name, entry.value): entry for entry in found}
        problems = []
        _loading = True
        try:
            for key in sorted(entries.keys() - _tried):
                # A plugin that the user imports may get here before it has defined what its entry point names.
                if not _is_being_imported(_module(entries[key])):
                    _tried.add(key)
                    # In a context of its own, it does not see the `program_guard` of whoever came first.
                    problems.append(contextvars.Context().run(_load, entries[key], entries.values()))
        finally:
            _loading, _finished = False, entries.keys() <= _tried
    # Only now, so that warnings turned into errors cannot keep the other plugins out.
    for problem in filter(None, problems):
        warnings.warn(problem, PluginWarning, stacklevel=user_frame()[1])


def _module(entry: EntryPoint) -> str:
    """Unlike `entry.module`, this does not raise on a malformed entry point."""
    return entry.value.partition(":")[0].strip()


def _is_being_imported(module: str) -> bool:
    return getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False)


def _load(entry: EntryPoint, plugins: Iterable[EntryPoint]) -> str | None:
    """Words for why the plugin was left out, if it was."""
    from opdef.core.registry import all_or_nothing

    imported = set(sys.modules)
    try:
        with all_or_nothing():
            loaded = entry.load()
            if inspect.isfunction(loaded):
                loaded()
    except (Exception, SystemExit) as error:
        # If it imported another plugin, what that declared has been forgotten too, and must be declared again.
        packages = {_module(other).partition(".")[0] for other in plugins}
        for name in sys.modules.keys() - imported:
            if name.partition(".")[0] in packages:
                del sys.modules[name]
        package = f" of package {entry.dist.name}" if entry.dist else ""
        return f"plugin {entry.name!r}{package} ({entry.value}) was left out: {type(error).__name__}: {error}"
    return None
