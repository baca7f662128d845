"""NumPy's .npy and .npz files, without pickle."""

from __future__ import annotations

import contextlib
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from numpy.lib.format import read_array, read_array_header_1_0, read_array_header_2_0, read_magic, write_array
from numpy.typing import NDArray

from opdef.core.errors import InvalidArgumentError, OpdefError, ResourceExhaustedError
from opdef.core.flags import current_flags
from opdef.core.machine import memory_bytes

_MOST_INFLATION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def write_npz(file: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    """Unlike `numpy.savez`, this takes any key, and gives the same bytes for the same values on any machine."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays.items():
            member = zipfile.ZipInfo(f"{key}.npy")
            member.create_system, member.file_size = 3, array.nbytes
            with archive.open(member, "w") as stream:
                write_npy(stream, array)


def write_npy(file: IO[bytes], array: NDArray[Any]) -> None:
    write_array(file, array.astype(array.dtype.newbyteorder("<"), order="C", copy=False), allow_pickle=False)


class Archive(Mapping[str, NDArray[Any]]):
    """The arrays of an open .npz file. Each is read when it is first asked for, so the others may hold anything."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        self._arrays: dict[str, NDArray[Any]] = {}
        size = file.seek(0, os.SEEK_END)
        with _reading(name, ".npz"):
            self._zip = zipfile.ZipFile(file)
            members = [member for member in self._zip.infolist() if member.filename.endswith(".npy")]
            stored = sum(member.compress_size for member in members)
            if stored > size or any(
                m.file_size > m.compress_size * _MOST_INFLATION.get(m.compress_type, 0) for m in members
            ):
                raise ValueError(
                    "its index claims more bytes than it can hold, or a compression that NumPy does not use"
                )
        self._members = {member.filename.removesuffix(".npy"): member for member in members}

    def __getitem__(self, key: str) -> NDArray[Any]:
        if key not in self._arrays:
            member = self._members[key]
            with _reading(f"{key!r} in {self._name}", ".npy"), self._zip.open(member) as stream:
                self._arrays[key] = _read_array(stream, member.file_size)
        return self._arrays[key]

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def read_npy(file: IO[bytes], name: str) -> NDArray[Any]:
    with _reading(name, ".npy"):
        return _read_array(file, os.fstat(file.fileno()).st_size)


def _read_array(file: IO[bytes], size: int) -> NDArray[Any]:
    """NumPy allocates whatever the header claims before it reads."""
    # Version 3 differs from 2 only in the encoding of field names.
    shape, _, dtype = (read_array_header_1_0 if read_magic(file) == (1, 0) else read_array_header_2_0)(file)
    claimed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if claimed > held and not dtype.hasobject:
        raise ValueError(f"its header claims {claimed:,} bytes, but only {held:,} follow")
    if claimed > (limit := current_flags().memory_limit or memory_bytes()):
        raise MemoryError(f"it has {claimed:,} bytes, but memory_limit is {limit:,}")
    file.seek(0)
    return read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ResourceExhaustedError(f"{name} does not fit in memory: {error}") from None
    except OpdefError:
        raise
    except Exception as error:  # A damaged file fails in zipfile, zlib, tokenize or NumPy, each in its own way.
        raise InvalidArgumentError(f"{name} cannot be read as a NumPy {kind} file of numbers: {error}") from None
