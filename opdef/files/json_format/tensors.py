"""The tensor file: an .npz archive whose name holds its checksum, so that a new one never overwrites the old."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from opdef.core.dtypes import DType, bfloat16
from opdef.core.errors import InvalidArgumentError, NotFoundError
from opdef.files.archives import Archive, write_npz
from opdef.files.disk import real_path, writing_through
from opdef.files.json_format.document import TensorFile

DIGITS_IN_NAME = 12
END_LENGTH = 2**16
"""A document names its tensor file so near its start or, once a tool has sorted its keys, its end."""


def tensor_key(name: str) -> str:
    """A variable's name as a file name that is harmless when the archive is unpacked."""
    return quote(name, safe="@", errors="surrogatepass")


def write_tensors(document: Path, scratch: Path, arrays: Mapping[str, NDArray[Any]]) -> dict[str, str]:
    """Write the archive to `scratch`, and return the entry with the name that it is to get."""
    with writing_through(scratch, document) as file:
        # .npy has no name for bfloat16.
        write_npz(file, {key: a.view(np.uint16) if a.dtype == bfloat16 else a for key, a in arrays.items()})
    with scratch.open("rb") as written:
        checksum = hashlib.file_digest(written, "sha256").hexdigest()
    return {"file": f"{_stem(document)}.{checksum[:DIGITS_IN_NAME]}.npz", "sha256": checksum}


def saved_tensor_files(document: Path, file: BinaryIO) -> list[Path]:
    """Where the archive that a save wrote for an open document may be, found without parsing it."""
    found = re.search(rf'"file": "([\w.-]+\.[0-9a-f]{{{DIGITS_IN_NAME}}}\.npz)"', _ends_of(file), re.ASCII)
    return _places(document, found[1]) if found else []


def _places(document: Path, name: str) -> list[Path]:
    # Saving through a link writes beside its target; tools that link every file leave a link beside the link.
    return list(dict.fromkeys([document.with_name(name), real_path(document).with_name(name)]))


def read_tensors(
    document: Path, entry: TensorFile, keys: Collection[str], opened: Mapping[Path, BinaryIO]
) -> dict[str, NDArray[Any] | None]:
    """The archive's arrays, with None for those that are not among `keys`. It may be among the `opened` files."""
    path = next((path for path in _places(document, entry.file) if path in opened or path.is_file()), None)
    if path is None:
        raise NotFoundError(f"the tensor file {entry.file} is missing; keep it in the same folder as {document.name}")
    with opened.get(path) or path.open("rb") as file:
        checksum = hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
        if checksum != entry.sha256.lower():
            raise InvalidArgumentError(
                f"the tensor file {entry.file} is damaged or belongs to another program: "
                f"its checksum is {checksum}, not {entry.sha256}"
            )
        archive = Archive(file, entry.file)
        return {key: archive[key] if key in keys else None for key in archive}


def as_declared(array: NDArray[Any], dtype: DType | None) -> NDArray[Any]:
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return native.view(bfloat16) if dtype == bfloat16 and native.dtype == np.uint16 else native


def own_tensor_file(document: Path) -> str | None:
    """The archive that an earlier save of this very document wrote, if the document still names it."""
    found = re.search(rf'"({re.escape(_stem(document))}\.[0-9a-f]{{{DIGITS_IN_NAME}}}\.npz)"', _ends(document))
    return found[1] if found else None


def remove_if_unused(document: Path, name: str) -> None:
    """Remove an archive unless a document beside it, such as a copy kept as a backup, names it."""
    with contextlib.suppress(OSError):
        beside = document.parent.iterdir()
        documents = (path for path in beside if ".json" in path.name.lower() or path.stem == document.stem)
        if not any(f'"{name}"' in _ends(path) for path in documents):
            document.with_name(name).unlink()


def _stem(document: Path) -> str:
    """In ASCII, which no file system or archiver respells."""
    return re.sub(r"[^\w.-]", "_", document.stem, flags=re.ASCII)


def _ends(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return _ends_of(file)


def _ends_of(file: BinaryIO) -> str:
    file.seek(0)
    head = file.read(END_LENGTH)
    file.seek(max(len(head), file.seek(0, os.SEEK_END) - END_LENGTH))
    return (head + file.read(END_LENGTH)).decode(errors="replace")
