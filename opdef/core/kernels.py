"""Kernels, and the choice among those of an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdef.core.devices import HOST, Device
from opdef.core.dtypes import NAMES, DType, format_dtypes
from opdef.core.errors import PreconditionNotMetError, UnimplementedError
from opdef.core.flags import current_flags
from opdef.core.meta import TensorMeta
from opdef.core.registry import is_builtin, qualified_name
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., Any]
    backend: str
    layout: str
    dtypes: tuple[DType, ...]
    when: Callable[..., bool] | None

    def __call__(self, ctx: Any, /, *inputs: Any, **attrs: Any) -> Any:
        if self.is_view and not current_flags().use_stride_kernel:
            raise PreconditionNotMetError(f"the strided kernel {self.name} cannot run while use_stride_kernel is off")
        return self.function(ctx, *inputs, **attrs)

    @functools.cached_property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @functools.cached_property
    def is_builtin(self) -> bool:
        return is_builtin(self.function)

    @functools.cached_property
    def is_view(self) -> bool:
        return self.layout == "strided"

    @functools.cached_property
    def dtype_set(self) -> frozenset[DType]:
        """Comparing two dtypes takes NumPy far longer than hashing one."""
        return frozenset(self.dtypes)

    @property
    def key(self) -> str:
        return f"({self.backend}, {self.layout}, {format_dtypes(self.dtypes)})"

    def specificity(self) -> tuple[bool, bool, bool, int]:
        return self.when is not None, self.backend != "any", self.is_view, -len(self.dtypes)

    def rivals(self, other: Kernel) -> bool:
        """Whether some call would fit both, with neither the more specific. Tuned kernels take turns."""
        same_key = self.backend == other.backend and self.specificity() == other.specificity()
        return same_key and self.when is None and not self.dtype_set.isdisjoint(other.dtypes)

    def supersedes(self, other: Kernel) -> bool:
        same_key = (self.backend, self.layout, self.dtype_set) == (other.backend, other.layout, other.dtype_set)
        redefines = qualified_name(self.function) == qualified_name(other.function)
        return same_key and (other.when is None if self.when is None else other.when is not None and redefines)


class KernelRequest(NamedTuple):
    """One node in need of a kernel. Its inputs have been promoted, and its shapes are concrete."""

    schema: OpSchema
    inputs: Slots[TensorMeta]
    outputs: Slots[TensorMeta]
    attrs: Mapping[str, Any]

    @property
    def dtype(self) -> DType:
        key = self.schema.key_input
        return (next(filter(None, self.outputs)) if key is None else self.inputs[key])[0].dtype

    def find(self, device: Device, tuned: bool) -> Kernel | None:
        """The most specific kernel that runs on `device`; of equals, the latest registered."""
        if not self.schema.kernels:
            return None
        if device is not HOST:
            read = [group for slot, group in zip(self.schema.inputs, self.inputs, strict=True) if not slot.shape_only]
            if not {meta.dtype for group in (*read, *self.outputs) for meta in group} <= device.native_dtypes.keys():
                return None
        dtype, views = self.dtype, current_flags().use_stride_kernel
        fitting = [
            kernel
            for kernel in reversed(self.schema.kernels)
            if kernel.backend in (device.name, "any")
            and dtype in kernel.dtype_set
            and (views or not kernel.is_view)
            and (not kernel.when or (tuned and kernel.when(*self.schema.pack_inputs(self.inputs), **self.attrs)))
        ]
        return fitting[0] if len(fitting) == 1 else max(fitting, key=Kernel.specificity, default=None)

    def missing(self, device: Device, reason: str = "") -> UnimplementedError:
        layout = "any" if current_flags().use_stride_kernel else "any (use_stride_kernel is off)"
        existing = "".join(f"\n    {kernel.key}{', tuned' if kernel.when else ''}" for kernel in self.schema.kernels)
        others = f"these exist, as (backend, layout, dtypes):{existing}" if existing else "add one with @opdef.kernel"
        return UnimplementedError(
            f"there is no kernel for backend {device.name}, layout {layout}, dtype {NAMES[self.dtype]}{reason}; "
            + others
        )


def has_only_builtin_kernels(schema: OpSchema, place: Device = HOST) -> bool:
    """False if a run on `place`, which may fall back to the host, could meet a user's kernel, which must run."""
    return all(kernel.is_builtin for kernel in schema.kernels if kernel.backend in (place.name, HOST.name, "any"))


def is_wholly_builtin(schema: OpSchema, place: Device = HOST) -> bool:
    """The op and its kernels both, so that all it does is known."""
    return schema.is_builtin and has_only_builtin_kernels(schema, place)
