"""NumPy's .npy and .npz files, without pickle."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

from numpy.lib.format import read_array, write_array
from numpy.typing import NDArray

from opdef.core.errors import InvalidArgumentError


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


def read_npz(file: IO[bytes], name: str) -> dict[str, NDArray[Any]]:
    with _reading(name, ".npz"), zipfile.ZipFile(file) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        return {member.removesuffix(".npy"): read_array(archive.open(member), allow_pickle=False) for member in members}


def read_npy(file: IO[bytes], name: str) -> NDArray[Any]:
    with _reading(name, ".npy"):
        return read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged file fails in zipfile, zlib, tokenize or NumPy, each in its own way.
        raise InvalidArgumentError(f"{name} cannot be read as a NumPy {kind} file of numbers: {error}") from None
