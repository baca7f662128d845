"""Plugins: installed packages that add ops, kernels and devices through the `opdef.plugins` entry point."""

from __future__ import annotations

import contextvars
import inspect
import os
import sys
import threading
import warnings

GROUP = "opdef.plugins"

_lock = threading.RLock()
_started = _finished = False


class PluginWarning(RuntimeWarning):
    """An installed plugin could not be loaded."""


def load_plugins() -> None:
    """Load each plugin, once. Whatever looks up an op or a device calls this, so `import opdef` need not."""
    global _started, _finished
    # A plugin needs opdef's names, which exist only once opdef's own import is over.
    if _finished or not hasattr(sys.modules["opdef"], "__version__"):
        return
    with _lock:
        if _started:
            return
        _started = True
        try:
            # In a context of their own, plugins do not see the `program_guard` of whoever came first.
            problems = [] if os.environ.get("OPDEF_NO_PLUGINS") else contextvars.Context().run(_load_all)
        finally:
            _finished = True
    # Only now, so that warnings turned into errors cannot keep the other plugins out.
    for problem in problems:
        warnings.warn(problem, PluginWarning, stacklevel=2)


def _load_all() -> list[str]:
    from importlib.metadata import entry_points

    from opdef.core.registry import all_or_nothing

    problems = []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: (entry.name, entry.value)):
        try:
            with all_or_nothing():
                loaded = entry.load()
                if inspect.isfunction(loaded):
                    loaded()
        except (Exception, SystemExit) as error:
            package = f" of package {entry.dist.name}" if entry.dist else ""
            problems.append(
                f"plugin {entry.name!r}{package} ({entry.value}) was left out: {type(error).__name__}: {error}"
            )
    return problems
