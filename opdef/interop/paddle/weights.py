"""Tensor records, and the three ways in which a model keeps them beside its graph."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from opdef.core.errors import InvalidArgumentError, NotFoundError
from opdef.core.limits import MAX_RANK
from opdef.core.meta import UNKNOWN, TensorMeta, format_shape
from opdef.interop.paddle.codes import DTYPES
from opdef.interop.paddle.format import WEIGHTS_SUFFIX, is_graph
from opdef.interop.paddle.graph import LegacyGraph, tensor_fields
from opdef.interop.paddle.messages import DecodeError, TensorDesc

_OLD_WEIGHTS_NAMES = ("__params__", "params")
# An element type, and at most 11 bytes for each dim.
_MAX_HEADER_BYTES = 11 * (MAX_RANK + 1)


def read_weights(graph: LegacyGraph, graph_path: Path, opened: Mapping[Path, BinaryIO]) -> dict[str, NDArray[Any]]:
    """Every weight of the graph; none if it comes without them. Their file may be among the `opened` ones."""
    if not graph.weights:
        return {}
    if combined := _combined_file(graph_path):
        return _read_file(combined, graph.weights, graph, opened.get(combined))
    files = {name: _own_file(graph_path.parent, name) for name in graph.weights}
    missing = [name for name, path in files.items() if not path.is_file()]
    if len(missing) == len(files):
        return {}
    if missing:
        raise NotFoundError(f"of its {len(files)} weights, these have no file: {', '.join(map(repr, missing))}")
    return {name: _read_file(path, [name], graph)[name] for name, path in files.items()}


def _combined_file(graph_path: Path) -> Path | None:
    folder = graph_path.parent
    for path in (graph_path.with_suffix(WEIGHTS_SUFFIX), *(folder / name for name in _OLD_WEIGHTS_NAMES)):
        if path.is_file():
            return path
    taken = {path.stem for path in folder.iterdir() if is_graph(path)}
    unclaimed = sorted(path for path in folder.glob(f"*{WEIGHTS_SUFFIX}") if path.stem not in taken)
    if len(unclaimed) > 1:
        raise InvalidArgumentError(
            f"its weights could be {' or '.join(path.name for path in unclaimed)}; "
            f"rename the right one to {graph_path.stem}{WEIGHTS_SUFFIX}"
        )
    return unclaimed[0] if unclaimed else None


def _own_file(folder: Path, name: str) -> Path:
    # Windows' rules know both separators and drives, so they cover every system.
    relative = PureWindowsPath(name)
    if relative.anchor or ".." in relative.parts or "\0" in name:
        raise InvalidArgumentError(f"the weight {name!r} would be read from outside the model's folder")
    return folder / name


def _read_file(
    path: Path, names: list[str], graph: LegacyGraph, opened: BinaryIO | None = None
) -> dict[str, NDArray[Any]]:
    """The file has no names in it, so only shapes and its length can show that it is the graph's."""
    arrays = {}
    with opened or path.open("rb") as file:
        records = _Records(file, os.fstat(file.fileno()).st_size)
        for position, name in enumerate(names):
            which = f"{name!r} (tensor {position + 1} of {len(names)})"
            try:
                meta = records.header()
                declared = graph.declared[name].shape
                if not _fits(meta.shape, declared):
                    raise InvalidArgumentError(
                        f"{path.name} holds the weights of another model: {which} has shape "
                        f"{format_shape(declared)} in the graph, but {format_shape(meta.shape)} here"
                    )
                arrays[name] = records.values(meta)
            except EOFError:
                raise InvalidArgumentError(
                    f"{path.name} is truncated, or holds the weights of a smaller model: it ends at {which}"
                ) from None
            except DecodeError:
                raise InvalidArgumentError(
                    f"{path.name} is not a file of Paddle tensors, or is damaged at {which}"
                ) from None
        if records.left:
            raise InvalidArgumentError(
                f"{path.name} holds the weights of another model: {records.left:,} bytes follow the last tensor"
            )
    return arrays


def _fits(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    return len(shape) == len(declared) and all(
        want in (have, UNKNOWN) for have, want in zip(shape, declared, strict=True)
    )


class _Records:
    """Reads a file's records, and never asks for more memory than the file has bytes left."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.left = size

    def header(self) -> TensorMeta:
        version, levels = self._numbers("<IQ")
        if version or levels > MAX_RANK:
            raise DecodeError
        for _ in range(levels):
            self._bytes(*self._numbers("<Q"))
        version, length = self._numbers("<II")
        if version or length > _MAX_HEADER_BYTES:
            raise DecodeError
        tensor = TensorDesc.FromString(self._bytes(length))
        if not tensor.IsInitialized() or tensor.data_type not in DTYPES or min(tensor.dims, default=0) < 0:
            raise DecodeError
        return TensorMeta(tuple(tensor.dims), DTYPES[tensor.data_type])

    def values(self, meta: TensorMeta) -> NDArray[Any]:
        data = self._bytes(math.prod(meta.shape) * meta.dtype.itemsize)
        try:
            array = np.frombuffer(data, meta.dtype).reshape(meta.shape)
        except ValueError:
            raise DecodeError from None
        if meta.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            raise DecodeError
        return array

    def _numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._bytes(struct.calcsize(layout)))

    def _bytes(self, count: int) -> bytes:
        if count > self.left:
            raise EOFError
        self.left -= count
        return self._file.read(count)


def write_record(file: BinaryIO, array: NDArray[Any]) -> None:
    description = TensorDesc(**tensor_fields(TensorMeta(array.shape, array.dtype))).SerializeToString()
    file.write(struct.pack("<IQII", 0, 0, 0, len(description)) + description)
    file.write(array.tobytes())
