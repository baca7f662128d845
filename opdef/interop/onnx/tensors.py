"""ONNX's element types and tensors, inside a model's file or beside it."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from opdef.core.dtypes import ALL, DType
from opdef.core.errors import InvalidArgumentError, NotFoundError, ResourceExhaustedError, UnimplementedError
from opdef.core.flags import current_flags
from opdef.core.machine import memory_bytes
from opdef.core.meta import TensorMeta, as_shape
from opdef.files.disk import real_path
from opdef.interop.onnx.library import onnx

CODES: dict[DType, int] = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in ALL}
_DTYPES = {code: dtype for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise UnimplementedError(f"the element type {names.get(code, code)} is not supported")
    return _DTYPES[code]


def type_of(meta: TensorMeta) -> Any:
    dims = [dim if isinstance(dim, int) else str(dim) for dim in meta.shape]
    return onnx.helper.make_tensor_type_proto(CODES[meta.dtype], dims)


class TensorSource:
    """Reads a model's tensors. External data must lie in the model's folder."""

    def __init__(self, model: Path, opened: Mapping[Path, BinaryIO]) -> None:
        self._model, self._opened = model, opened
        self._external_bytes = 0

    def read(self, tensor: Any) -> NDArray[Any]:
        dtype = dtype_of(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise InvalidArgumentError(f"tensor {tensor.name!r} has the negative dim {min(tensor.dims)}")
        shape = as_shape(list(tensor.dims))
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array = self._external(tensor, math.prod(tensor.dims), dtype).reshape(tensor.dims)
            else:
                array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            if isinstance(error, InvalidArgumentError):
                raise
            raise InvalidArgumentError(
                f"tensor {tensor.name!r} does not hold {TensorMeta(shape, dtype)}: {error}"
            ) from None
        # Any byte but 0 is true, and NumPy's kernels count on 1.
        return np.asarray(array.view("uint8") != 0) if dtype == "bool" else array

    def _external(self, tensor: Any, count: int, dtype: DType) -> NDArray[Any]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset, size = entries.get("location", ""), int(entries.get("offset", 0)), count * dtype.itemsize
        subject = f"the external data of tensor {tensor.name!r}"
        path = self._model.parent / location
        # A download cache keeps both files as links into another folder.
        folders = (real_path(self._model.parent), real_path(self._model).parent)
        leaves = Path(location).is_absolute() or ".." in Path(location).parts
        if leaves or not any(map(real_path(path).is_relative_to, folders)):
            raise InvalidArgumentError(f"{subject} is at {location!r}, outside the model's folder")
        if not os.path.isfile(path):
            raise NotFoundError(f"{subject} is in {location!r}, but there is no such file beside the model")
        with contextlib.nullcontext(self._opened[path]) if path in self._opened else path.open("rb") as file:
            held = os.fstat(file.fileno()).st_size
            if not 0 <= offset <= held - size or int(entries.get("length", size)) != size:
                raise InvalidArgumentError(
                    f"{subject} takes {size:,} bytes, which are not the {entries.get('length', size)} "
                    f"at offset {offset:,} of the {held:,} in {location!r}"
                )
            # Any number of tensors may name the same bytes.
            self._external_bytes += size
            if self._external_bytes > (limit := current_flags().memory_limit or memory_bytes()):
                raise ResourceExhaustedError(f"the model's external data is larger than memory_limit, {limit:,} bytes")
            file.seek(offset)
            return np.frombuffer(file.read(size), dtype)
