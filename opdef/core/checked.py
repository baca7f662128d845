"""Running a kernel with every check on what it does."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from opdef.core.context import KernelContext, check_result
from opdef.core.devices import HOST, Device, read_only
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import PreconditionNotMetError
from opdef.core.kernels import Kernel
from opdef.core.late_dims import as_returned
from opdef.core.node import Node, metas_of
from opdef.core.operand import Operand
from opdef.core.slots import Slots


def run_checked(
    kernel: Kernel, ctx: KernelContext, device: Device, node: Node, inputs: Slots[Any], wanted: Container[str]
) -> Slots[Any]:
    """The kernel's results by slot, once they are known to be as inferred. Host inputs are read-only to it."""
    if device is HOST:
        inputs = tuple(tuple(read_only(x) if isinstance(x, np.ndarray) else x for x in group) for group in inputs)
    returned = kernel.function(ctx, *node.schema.pack_inputs(inputs), **node.attrs)
    results = node.schema.unpack_outputs(returned, f"kernel {kernel.name}")
    inferred = metas_of(node.results)
    if node.schema.has_sizes_from_values:
        inferred = as_returned(inferred, results)
    for slot, arrays, values in zip(node.schema.outputs, results, inferred, strict=True):
        if len(arrays) != len(values) and (arrays or slot.name in wanted):
            raise PreconditionNotMetError(
                f"kernel {kernel.name} returned {len(arrays)} arrays for {slot.name}, but {len(values)} were inferred"
            )
        for array, meta in zip(arrays, values, strict=False):
            check_result(kernel, device, slot.name, array, meta)
    return results


def check_finite(device: Device, inputs: Iterable[tuple[Operand, Any]], outputs: Iterable[tuple[Operand, Any]]) -> None:
    """The `check_nan_inf` flag. Each operand comes with its array."""

    def non_finite(value: Operand, array: Any) -> bool:
        xp = device.xp
        return is_differentiable(value.dtype) and hasattr(array, "device") and not bool(xp.all(xp.isfinite(array)))

    for value, array in outputs:
        if non_finite(value, array):
            tainted = [repr(operand.name) for operand, source in inputs if non_finite(operand, source)]
            cause = f", as its input {', '.join(tainted)} already does" if tainted else ", from finite inputs"
            raise PreconditionNotMetError(f"check_nan_inf: {value.name!r} holds NaN or infinity{cause}")
