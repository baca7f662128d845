"""The `ctx` that a kernel receives, and the checks on what a kernel does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from opdef.core.devices import HOST, Array, Device
from opdef.core.dtypes import DType, accumulator_dtype, as_dtype, common_dtype, float64, is_differentiable
from opdef.core.errors import (
    DegenerateSpectrumWarning,
    InvalidArgumentError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
    UnimplementedError,
    located,
)
from opdef.core.kernels import Kernel
from opdef.core.late_dims import read_sizes
from opdef.core.meta import TensorMeta, substitute_shape
from opdef.core.node import Node
from opdef.core.origin import user_frame
from opdef.core.pieces import Notice, current_piece

_REMEDIES = {
    "read-only": "a kernel must not write to its inputs: copy them first",
    "does not support ufuncs": "use opdef.ops here, and NumPy or SciPy only inside a kernel",
}


class PlannedBody(Protocol):
    @property
    def peak_bytes(self) -> int: ...
    def __call__(self, arrays: Sequence[Array]) -> list[Array]: ...


_plan_body: Callable[[Any, Device, bool], PlannedBody]


def set_body_planner(plan: Callable[[Any, Device, bool], PlannedBody]) -> None:
    """`plan(graph, place, optimize)` makes a graph ready to run on arrays."""
    global _plan_body
    _plan_body = plan


def planned_body(graph: Any, place: Device, optimize: bool) -> PlannedBody:
    return _plan_body(graph, place, optimize)


class KernelContext:
    """What a kernel knows beyond its inputs and attrs.

    Attributes:
        xp: The array API namespace of the device.
        out: The inferred shape and dtype of the first output.
        ties_settled: The node is part of the gradient rule of an op with a `Spectrum`, and need not warn of ties.
    """

    def __init__(
        self, node: Node, place: Device, shown_type: str, wanted: frozenset[str] | None = None, optimize: bool = True
    ) -> None:
        """`shown_type` is the op that the user built, of which `node` may be a part."""
        self._schema = node.schema
        self._origin = node.origin
        self._place = place
        self._shown_type = shown_type
        self._wanted = wanted
        self._operands = node.operands
        self._spare: set[int] = set()
        self._attrs, self._optimize = node.attrs, optimize
        self.ties_settled = bool(node.origin and node.origin.ties_settled)
        self.xp = place.xp
        self.out: TensorMeta = (node.results[0] or node.all_results())[0].meta

    @property
    def device(self) -> Any:
        """What `xp`'s creation functions take as `device=`."""
        return self._place.sample.device

    def is_zero(self, slot: str) -> bool:
        """Whether an input is known to hold only zeros, so that the kernel need not read it."""
        group = self._operands[self._schema.input_index(slot)]
        return bool(group) and all(value.known_zero for value in group)

    def is_spare(self, slot: str) -> bool:
        """Whether nothing else holds an input's memory, so that the kernel may return it in place of a copy."""
        return self._schema.input_index(slot) in self._spare

    def wants(self, slot: str) -> bool:
        """Whether an output will be used. A kernel may return None for an optional one that is not."""
        name = self._schema.outputs[self._schema.output_index(slot)].name
        return self._wanted is None or name in self._wanted

    def dtype_of(self, array: Array) -> DType:
        """The NumPy dtype of an array on the device."""
        return self._place.dtype_of(array)

    def astype(self, array: Array, dtype: DTypeLike) -> Array:
        """`array` in a NumPy dtype; the same array if it has that dtype already."""
        native = self._place.native_dtypes[as_dtype(dtype)]
        return array if array.dtype == native else self.xp.astype(array, native)

    def widen(self, array: Array) -> Array:
        """`array` in the dtype in which it is accumulated: float32 for half precision."""
        dtype = self.dtype_of(array)
        return array if (wide := accumulator_dtype(dtype)) is dtype else self.astype(array, wide)

    def in_double(self, array: Array) -> Array:
        """A floating or complex `array` in double precision, or as `widen` gives it on a device that has none."""
        dtype = self.dtype_of(array)
        double = common_dtype(dtype, float64) if is_differentiable(dtype) else dtype
        return self.astype(array, double) if double in self._place.native_dtypes else self.widen(array)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.xp.zeros(shape, dtype=self._place.native_dtypes[as_dtype(dtype)], device=self.device)

    def asarray(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
        """Host values as an array on the device."""
        return self._place.to_device(np.asarray(values, dtype))

    def to_host(self, array: Array) -> NDArray[Any]:
        return self._place.to_host(array)

    def planned_body(self, name: str) -> PlannedBody:
        try:
            return planned_body(self._attrs[name], self._place, self._optimize)
        except OpdefError as error:
            raise error.within(name, self._shown_type, self._origin) from error.__cause__

    def run_body(self, name: str, arrays: Sequence[Array]) -> list[Array]:
        body = self.planned_body(name)
        try:
            return body(arrays)
        except OpdefError as error:
            raise error.within(name, self._shown_type, self._origin) from error.__cause__

    def warn(self, message: str, category: type[Warning]) -> None:
        """Warn, naming the op and the line that built it."""
        message = located(message, self._shown_type, None)
        # Ties are met by each derivative that passes them.
        kind = None if category is DegenerateSpectrumWarning else self._schema.type
        warn_user((kind, self._origin and self._origin[:2], category), Notice(message, self._origin, category))


warned_in_run: ContextVar[set[object] | None] = ContextVar("opdef_warned", default=None)
"""The sources that have warned since a run set this, and that stay silent until it ends."""


def warn_user(source: object, notice: Notice) -> None:
    """Inside a piece, the first warning of each source is held back for whoever puts the pieces together."""
    if piece := current_piece():
        piece.warnings.setdefault(source, notice)
    elif (warned := warned_in_run.get()) is None or source not in warned:
        if warned is not None:
            warned.add(source)
        warnings.warn(notice.warning(), stacklevel=user_frame()[1])


def check_result(kernel: Kernel, place: Device, slot: str, result: Any, inferred: TensorMeta) -> None:
    """A dim of `inferred` that is still symbolic depends on values, and the result gives it its size."""
    if not (isinstance(result, (np.ndarray, np.generic)) if place is HOST else place.holds(result)):
        raise PreconditionNotMetError(
            f"kernel {kernel.name} returned {type(result).__name__} for {slot}, not an array on {place.name}"
        )
    if (result.shape, result.dtype) != inferred if place is HOST else place.meta_of(result) != inferred:
        returned = TensorMeta(result.shape, result.dtype) if place is HOST else place.meta_of(result)
        sizes = read_sizes([(inferred.shape, returned.shape)])
        if returned == (substitute_shape(inferred.shape, sizes), inferred.dtype):
            return
        raise PreconditionNotMetError(
            f"kernel {kernel.name} returned {returned} for {slot}, but {inferred} was inferred"
        )


def as_opdef_error(error: Exception, source: str) -> OpdefError:
    """The opdef error for whatever `source`, a user's or a library's function, raised.

    Raise it under the name that `except` clears. Any other name makes a cycle, which keeps a failed run's arrays.
    """
    if isinstance(error, OpdefError):
        return error
    kinds: list[tuple[type[Exception], type[OpdefError]]] = [
        (MemoryError, ResourceExhaustedError),
        (NotImplementedError, UnimplementedError),
        (ValueError, InvalidArgumentError),
        (Exception, PreconditionNotMetError),
    ]
    kind = next(ours for theirs, ours in kinds if isinstance(error, theirs))
    hint = "".join(f" ({remedy})" for symptom, remedy in _REMEDIES.items() if symptom in str(error))
    wrapped = kind(f"{source} raised {type(error).__name__}: {error}{hint}")
    wrapped.__cause__ = error
    return wrapped
