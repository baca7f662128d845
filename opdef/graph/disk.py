"""Writing files so that a failure leaves the old ones whole."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from opdef.core.errors import NotFoundError, OpdefError, PreconditionNotMetError, ResourceExhaustedError


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """An unused name in the folder of `path`. Whatever still has that name at the end is removed."""
    scratch = path.with_name(f".opdef-{secrets.token_hex(8)}.tmp")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_through(path: Path) -> Iterator[BinaryIO]:
    """A new file whose contents have reached the disk when the block ends."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, and only if the block succeeds."""
    target = Path(os.path.realpath(path))
    with scratch_beside(target) as scratch:
        with writing_through(scratch) as file:
            if target.is_file():
                shutil.copymode(target, scratch)
            yield file
        scratch.replace(target)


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
