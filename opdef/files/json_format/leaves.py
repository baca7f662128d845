"""Reads the variables that no op writes: data, constants and parameters."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray

from opdef.core.devices import Resident
from opdef.core.dims import names_in
from opdef.core.dtypes import as_dtype, float32
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError
from opdef.core.meta import UNKNOWN, TensorMeta, format_shape
from opdef.files.disk import explaining_os_errors
from opdef.files.json_format.document import VarEntry
from opdef.files.json_format.outline import Outline
from opdef.files.json_format.report import Place, Report
from opdef.files.json_format.tensors import as_declared, read_tensors
from opdef.files.json_format.values import decode_tensor
from opdef.graph.builder import ProgramBuilder
from opdef.graph.variable import Kind


class Leaves:
    def __init__(self, path: Path, opened: Mapping[Path, BinaryIO], outline: Outline, report: Report) -> None:
        self._report = report
        self._tensors: dict[str, Any] | None = None
        self._lacks_tensor_file = outline.header_is_sound and outline.tensors is None
        if outline.tensors:
            keys = {entry.tensor for block in outline.blocks for entry in block.vars.values() if entry.tensor}
            try:
                with explaining_os_errors(f"read the tensor file {outline.tensors.file}"):
                    self._tensors = read_tensors(path, outline.tensors, keys, opened)
            except OpdefError as error:
                report.add(("tensors",), error.message, type(error))

    def declare(self, builder: ProgramBuilder, place: Place, entry: VarEntry, kind: Kind) -> None:
        """Add the variable to the program, unless a problem leaves its shape or dtype in doubt."""
        try:
            array = self._array(entry, kind)
        except OpdefError as error:
            self._report.add(place, f"{kind} {entry.name!r}: {error.message}", type(error))
            array = None
        if array is not None:
            stored = Resident(array)
            if not _describes(entry, stored.meta):
                self._report.add(
                    place, f"{entry.name!r} is declared as {declared(entry)}, but its value is {stored.meta}"
                )
            else:
                builder.declare(entry.name, stored.meta, kind, stored)
        elif entry.shape is not None and (entry.dtype is not None or not has_value(entry)):
            dtype = float32 if entry.dtype is None else entry.dtype
            builder.declare(entry.name, TensorMeta(entry.shape, dtype), kind)

    def _array(self, entry: VarEntry, kind: Kind) -> NDArray[Any] | None:
        if not has_value(entry):
            if kind == "constant" or (kind == "parameter" and entry.shape is None):
                raise InvalidArgumentError('it needs a "value" or a "tensor"')
            if entry.shape is None:
                raise InvalidArgumentError('it needs a "shape", such as ["B", 3]')
            if kind == "parameter" and (UNKNOWN in entry.shape or names_in(entry.shape)):
                raise InvalidArgumentError(f"its shape must have fixed sizes, not {format_shape(entry.shape)}")
            return None
        if kind == "data":
            raise InvalidArgumentError("it is fed, and so cannot have a value; make it a constant or a parameter")
        if entry.tensor is None:
            return decode_tensor(entry.value, entry.dtype)
        if entry.value is not None:
            raise InvalidArgumentError('it has both a "value" and a "tensor"')
        if self._lacks_tensor_file:
            self._lacks_tensor_file = False
            raise NotFoundError('it names a tensor, but the document has no "tensors" to name the file')
        if self._tensors is None:
            return None
        if entry.tensor not in self._tensors:
            hint = self._report.suggestion(entry.tensor, self._tensors)
            raise NotFoundError(f"the tensor file has no array {entry.tensor!r}{hint}")
        array = as_declared(self._tensors[entry.tensor], entry.dtype)
        as_dtype(array.dtype)
        return array


def has_value(entry: VarEntry) -> bool:
    return entry.value is not None or entry.tensor is not None


def declared(entry: VarEntry) -> str:
    shape = "" if entry.shape is None else format_shape(entry.shape)
    return f"{'' if entry.dtype is None else entry.dtype}{shape}"


def _describes(entry: VarEntry, meta: TensorMeta) -> bool:
    if entry.dtype is not None and entry.dtype != meta.dtype:
        return False
    return entry.shape is None or (
        len(entry.shape) == meta.ndim
        and all(dim in (size, UNKNOWN) for dim, size in zip(entry.shape, meta.shape, strict=True))
    )
