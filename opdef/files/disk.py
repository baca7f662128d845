"""Reading files within the limit, and writing them so that a failure leaves the old ones whole."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from opdef.core import limits
from opdef.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
)


def open_within_limit(path: Path, limit: int | None = None) -> BinaryIO:
    status = path.stat()
    # A pipe or a device has no size, and may never end.
    if not stat.S_ISREG(status.st_mode):
        raise InvalidArgumentError("this is not an ordinary file")
    if status.st_size > (limit or limits.MAX_FILE_BYTES):
        raise too_large(status.st_size, limit)
    return path.open("rb")


def read_within_limit(path: Path) -> bytes:
    with open_within_limit(path) as file:
        return file.read()


def too_large(size: int, limit: int | None = None) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"a graph or JSON file may have at most {limit or limits.MAX_FILE_BYTES:,} bytes, not {size:,}; "
        "large tensors belong in a file of their own"
    )


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An unused name in the folder of `path`. Whatever still has that name at the end is removed."""
    scratch = path.with_name(f".opdef-{secrets.token_hex(8)}.tmp")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_through(path: Path, like: Path) -> Iterator[BinaryIO]:
    """A new file with the permissions of `like`, whose contents have reached the disk when the block ends."""
    with path.open("xb") as file:
        if like.is_file():
            shutil.copymode(like, path)
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, and only if the block succeeds."""
    target = real_path(path)
    with scratch_beside(target) as scratch:
        with writing_through(scratch, target) as file:
            yield file
        move_through(scratch, target)


def move_through(source: Path, target: Path) -> None:
    """Rename a file and sync its folder, so that no later change can reach the disk before this one."""
    source.replace(target)
    try:
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        # Windows, folders that may not be listed and some network file systems cannot sync a folder.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, this leaves a loop of links to fail as an OSError later."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def explaining_os_errors(action: str) -> Iterator[None]:
    """Turn an OSError into an error that reads "cannot <action>: <reason>"."""
    try:
        yield
    except OSError as error:
        kind: type[OpdefError] = PreconditionNotMetError
        if error.errno == errno.ENOENT:
            kind = NotFoundError
        elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            kind = ResourceExhaustedError
        raise kind(f"cannot {action}: {error.strerror or error}") from error
