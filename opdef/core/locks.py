"""Keeps shared state whole through Ctrl-C and across a fork. Every lock and every late import goes through here."""

from __future__ import annotations

import contextlib
import functools
import importlib

# Fork hooks run last to first. Ours must wait for other threads before that of `logging` takes a lock that they need.
import logging  # noqa: F401
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

PATIENCE_SECONDS = 30
"""After this long, loading is taken to be stuck: a fork goes ahead, and so does a new Ctrl-C."""

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    """A reentrant lock. A forked child finds it free if another thread held it, so what it guards must not tear."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


_loaders: list[int] = []
_loaders_changed = threading.Condition(new_lock())


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For an import or a compilation, which is beyond repair if left half done. Ctrl-C and forks wait for its end."""
    with _ctrl_c_put_off():
        with _loaders_changed:
            _loaders.append(threading.get_ident())
        try:
            yield
        finally:
            with _loaders_changed:
                _loaders.remove(threading.get_ident())
                _loaders_changed.notify_all()


@functools.cache
def imported(module: str) -> Any:
    """The module, imported under `loading`. After the first call this is cheap enough for a kernel."""
    with loading():
        return importlib.import_module(module)


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    presses: list[FrameType | None] = []
    deadline = time.monotonic() + PATIENCE_SECONDS

    def note(number: int, frame: FrameType | None) -> None:
        if time.monotonic() < deadline:
            presses.append(frame)
        else:
            presses.clear()
            handler(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        # What was imported may have set a handler of its own.
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, handler)
        deadline = 0
        if presses:
            handler(signal.SIGINT, presses[0])


def _before_fork() -> None:
    _loaders_changed.acquire()
    _loaders_changed.wait_for(lambda: set(_loaders) <= {threading.get_ident()}, PATIENCE_SECONDS)


def _in_child() -> None:
    _loaders_changed.release()
    _loaders[:] = [thread for thread in _loaders if thread == threading.get_ident()]
    for lock in [*_locks, *_locks_of_cached_properties()]:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            # As the standard library does for its own locks.
            lock._at_fork_reinit()


def _locks_of_cached_properties() -> list[Any]:
    """Before Python 3.12, each has one for all the instances of its class."""
    if sys.version_info >= (3, 12):
        return []
    modules = [module for name, module in sys.modules.items() if module and name.startswith("opdef.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    members = [member for owner in classes for member in vars(owner).values()]
    return [vars(member)["lock"] for member in members if type(member) is functools.cached_property]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_loaders_changed.release, after_in_child=_in_child)
