"""The `opdef` command. Every module of this package is imported, so adding a subcommand is adding its file."""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys
import warnings
from collections.abc import Sequence

from opdef.cli.app import app
from opdef.cli.output import complain
from opdef.core.errors import OpdefError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit: with 0, with 1 for bad input, or with 2 for bad usage."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
            app(args=arguments, prog_name="opdef")
    except (OpdefError, OSError, MemoryError) as error:
        complain(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)
