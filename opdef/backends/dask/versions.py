"""Refuses workers that have another version of opdef. Dask compares only its own packages' versions."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import distributed

from opdef.core.errors import PreconditionNotMetError


def _version_check() -> Callable[[], None]:
    """The function is nested so that it is pickled whole, and runs whatever the worker has installed."""
    ours = importlib.import_module("opdef").__version__

    def check() -> None:
        theirs = importlib.import_module("opdef").__version__
        if theirs != ours:
            raise importlib.import_module("opdef").PreconditionNotMetError(
                f"a worker has opdef {theirs}, but this process has opdef {ours}; install the same on every worker"
            )

    return check


@functools.lru_cache(1)
def check_workers(client: distributed.Client, addresses: tuple[str, ...]) -> None:
    """Asks again only when the workers change. One that cannot be reached is left to Dask."""
    for address, outcome in client.run(_version_check(), on_error="return").items():
        if isinstance(outcome, PreconditionNotMetError):
            raise PreconditionNotMetError(f"{address}: {outcome.message}")
        if isinstance(outcome, ImportError):
            raise PreconditionNotMetError(f"{address}: a worker cannot import opdef ({outcome}); install it there")


class VersionCheck:
    """Unpickling this makes the check, for a worker that joins after a run has started."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _version_check(), ()
