"""Runs a portable kernel on the host when a device's library turns out to lack something that it uses."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.core.context import KernelContext
from opdef.core.devices import HOST, Array, Device, read_only
from opdef.core.errors import OpdefError
from opdef.core.flags import current_flags
from opdef.core.kernels import Kernel
from opdef.core.meta import TensorMeta


def with_host_fallback(kernel: Kernel, device: Device) -> Kernel:
    """The kernel as `device` runs it. No library says beforehand what it lacks, and that may depend on the values."""
    if device is HOST or kernel.backend != "any" or not current_flags().host_fallback:
        return kernel
    return _guarded(kernel, device)


@functools.lru_cache(1024)
def _guarded(kernel: Kernel, device: Device) -> Kernel:
    @functools.wraps(kernel.function)
    def run(ctx: KernelContext, /, *inputs: Any, **attrs: Any) -> Any:
        try:
            return kernel.function(ctx, *inputs, **attrs)
        except (OpdefError, MemoryError, Warning):
            raise
        except Exception as error:
            reason, is_numerical = f"{type(error).__name__}: {error}", isinstance(error, np.linalg.LinAlgError)
        # If the inputs are at fault, the host says so in opdef's words.
        results = kernel.function(_on_host(ctx), *_moved(inputs, lambda x: read_only(device.to_host(x))), **attrs)
        device.fallbacks[kernel.name] = reason
        if is_numerical:
            ctx.warn(f"it failed on {device.name} with {reason}, so the host computed it", RuntimeWarning)
        return _moved(results, lambda x: device.to_device(np.array(x)))

    return dataclasses.replace(kernel, function=run)


def _on_host(ctx: KernelContext) -> KernelContext:
    twin = copy.copy(ctx)
    twin._place, twin.xp = HOST, HOST.xp
    return twin


def _moved(value: Any, move: Callable[[Array], Array]) -> Any:
    if value is None or isinstance(value, TensorMeta):
        return value
    return tuple(_moved(part, move) for part in value) if isinstance(value, tuple | list) else move(value)
