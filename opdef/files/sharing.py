"""Lets processes save and load one path together. Saves take turns to commit, and loads never hold them up."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from opdef.files.disk import move_through, open_within_limit, real_path, scratch_beside, writing_through

_LOCK_NAME = ".opdef.lock"
_turns: set[tuple[int, int, Path]] = set()
"""The process, thread and folder of each turn that is taken or awaited."""


@contextlib.contextmanager
def turn_in(folder: Path) -> Iterator[bool]:
    """Keep other saves from committing in a folder.

    Gives False to a signal handler that saves in the middle of its own thread's turn, and so cannot wait for it.
    """
    turn = (os.getpid(), threading.get_ident(), folder)
    if turn in _turns:
        yield False
        return
    try:
        _turns.add(turn)
        with _locked(folder / _LOCK_NAME):
            yield True
    finally:
        _turns.discard(turn)


if sys.platform == "win32":
    _locked = contextlib.nullcontext
else:
    import fcntl

    @contextlib.contextmanager
    def _locked(lock: Path) -> Iterator[None]:
        """The holder removes the file, so one that waited for it starts again. A killed holder blocks nobody."""
        while True:
            flags = os.O_CREAT | os.O_NOFOLLOW
            try:
                descriptor = os.open(lock, flags | os.O_RDWR, 0o666)  # NFS locks only what is open for writing.
            except PermissionError:
                descriptor = os.open(lock, flags | os.O_RDONLY, 0o666)  # It is another user's.
            try:
                _flock(descriptor, fcntl.LOCK_EX)
                if _is_at(descriptor, lock):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(OSError):
                            lock.unlink()
                    return
            finally:
                # Closing alone would leave the lock with a child that was forked meanwhile.
                _flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def _flock(descriptor: int, operation: int) -> None:
        try:
            fcntl.flock(descriptor, operation)
        except OSError as error:
            # A file system without locks must still take saves.
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                raise


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def one_version(
    path: Path, companions: Callable[[BinaryIO], Iterable[Path]], limit: int | None = None
) -> Iterator[tuple[bytes, dict[Path, BinaryIO]]]:
    """A graph's bytes, and those of its companion files that open, all from one save.

    They are opened before anything is parsed, since an open file outlasts the saves that follow.
    """
    while True:
        with contextlib.ExitStack() as stack:
            graph = stack.enter_context(open_within_limit(path, limit))
            wanted = list(companions(graph))
            opened: dict[Path, BinaryIO] = {}
            for companion in wanted:
                # The reader reports the failure, if it turns out to need the file.
                with contextlib.suppress(OSError):
                    if companion.is_file():
                        opened[companion] = stack.enter_context(companion.open("rb"))
            if not _pending(real_path(path)).exists() and _is_at(graph.fileno(), path):
                graph.seek(0)
                yield graph.read(), opened
                return
        _await_commit(real_path(path), wanted)


def _await_commit(graph: Path, companions: Iterable[Path]) -> None:
    try:
        if _pending(graph).exists():
            with turn_in(graph.parent):
                _finish(graph, map(real_path, companions))
    except OSError:
        # One who may only read the folder can wait for a save, but not take the turn after it.
        if _pending(graph).exists():
            raise


def replace_pair(graph: Path, data: bytes, weights: Path, write_weights: Callable[[BinaryIO], None] | None) -> None:
    """Replace two files of fixed names as one.

    Both first get a pending name, and the graph's commits the save. From then on, the next save or load finishes it.
    """
    graph, weights = real_path(graph), real_path(weights)
    with scratch_beside(graph) as new_graph, scratch_beside(weights) as new_weights:
        with writing_through(new_graph, graph) as file:
            file.write(data)
        if write_weights:
            with writing_through(new_weights, weights) as file:
                write_weights(file)
        with turn_in(graph.parent):
            _finish(graph, [weights])
            try:
                if write_weights:
                    move_through(new_weights, _pending(weights))
                move_through(new_graph, _pending(graph))
            finally:
                _finish(graph, [weights])


def _finish(graph: Path, companions: Iterable[Path]) -> None:
    """Give pending files their real names if they were committed, and else remove them."""
    is_committed = _pending(graph).exists()
    for path in (*companions, graph):
        with contextlib.suppress(FileNotFoundError):
            if is_committed:
                move_through(_pending(path), path)
            else:
                _pending(path).unlink()


def _pending(path: Path) -> Path:
    return path.with_name(f".opdef-{zlib.crc32(os.fsencode(path.name)):08x}.pending")
