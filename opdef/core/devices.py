"""Devices: where arrays live, and how they get there and back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opdef.core import registry
from opdef.core.dtypes import ALL, DType, as_dtype
from opdef.core.errors import InvalidArgumentError, NotFoundError, suggestion
from opdef.core.locks import loading
from opdef.core.meta import TensorMeta
from opdef.core.plugins import load_plugins

Array: TypeAlias = Any
"""An array of whichever library the device uses."""


class Device:
    """An array API namespace, with the two functions that move arrays."""

    def __init__(
        self, name: str, xp: Any, to_device: Callable[[NDArray[Any]], Array], to_host: Callable[[Array], Any]
    ) -> None:
        self.name = name
        self.xp = xp
        self._to_device = to_device
        self._to_host = to_host
        self.fallbacks: dict[str, str] = {}
        """By name, the portable kernels that the host has had to run instead, with what the library raised."""

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    def to_device(self, array: NDArray[Any]) -> Array:
        # Not every library has negative strides.
        return self._to_device(array.copy() if min(array.strides, default=0) < 0 and self is not HOST else array)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(self._to_host(array))

    @functools.cached_property
    def sample(self) -> Array:
        return self.to_device(np.zeros(1, np.float32))

    @functools.cached_property
    def native_dtypes(self) -> dict[DType, Any]:
        """The device's own object for each dtype that survives the trip there and back."""
        found = {}
        for dtype in ALL:
            with contextlib.suppress(Exception):  # Each library refuses a dtype in its own way.
                probe = self.to_device(np.zeros(1, dtype))
                if self.to_host(probe).dtype == dtype:
                    found[dtype] = probe.dtype
        return found

    @functools.cached_property
    def _numpy_dtypes(self) -> dict[Any, DType]:
        return {native: dtype for dtype, native in self.native_dtypes.items()}

    def holds(self, value: object) -> bool:
        """Whether `value` is an array on this device."""
        sample = self.sample
        return isinstance(value, type(sample)) and value.device == sample.device

    def dtype_of(self, array: Array) -> DType:
        dtype = self._numpy_dtypes.get(array.dtype)
        return as_dtype(array.dtype) if dtype is None else dtype

    def meta_of(self, array: Array) -> TensorMeta:
        return TensorMeta(tuple(array.shape), self.dtype_of(array))

    def synchronize(self) -> None:
        """Wait for work that the device does in the background, by reading a value back from it."""
        self.to_host(self.sample)

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)


HOST = Device("cpu", np, np.asarray, np.asarray)

_devices: dict[str, Device] = {HOST.name: HOST}
_loaders: dict[str, Callable[[], None]] = {}
registry.tables += [_devices, _loaders]


def register_device(
    name: str, *, xp: Any, to_device: Callable[[NDArray[Any]], Array], to_host: Callable[[Array], Any]
) -> None:
    """Add a device, for `Executor(place=name)`. Registering a name again replaces its device.

    Args:
        xp: The device's array API namespace, which portable kernels get as `ctx.xp`.
        to_device: Turns a NumPy array into an array on the device.
        to_host: Turns an array on the device into a NumPy array.
    """
    if not isinstance(name, str) or not name or name in (HOST.name, "any"):
        raise InvalidArgumentError(f"a device cannot be called {name!r}")
    if not callable(to_device) or not callable(to_host):
        raise InvalidArgumentError(f"to_device and to_host of device {name!r} must be functions")
    add_device(Device(name, xp, to_device, to_host))


def add_device(device: Device) -> None:
    _devices[device.name] = device
    registry.note_change()


def register_device_loader(name: str, load: Callable[[], None]) -> None:
    """Put off `register_device`, and the import of its library, until the device is asked for."""
    _loaders[name] = load


def get_device(name: str) -> Device:
    load_plugins()
    if not isinstance(name, str):
        raise InvalidArgumentError(f"a place is the name of a device, such as 'cpu', not {name!r}")
    if name not in _devices and name in _loaders:
        with loading():
            _loaders[name]()
    if name not in _devices:
        raise NotFoundError(f"there is no device {name!r}{suggestion(name, {**_devices, **_loaders})}")
    return _devices[name]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


class Resident:
    """A value that never changes, such as a constant, with its copy on each device that used it."""

    def __init__(self, array: Array, device: Device = HOST) -> None:
        """Takes over `array`, which the caller must not write to again."""
        self.meta = device.meta_of(array)
        self._home = device
        self._copies = {device: read_only(array) if device is HOST else array}

    def on(self, device: Device) -> Array:
        if device not in self._copies:
            if device is HOST:
                self._copies[HOST] = read_only(self._home.to_host(self._copies[self._home]))
            else:
                self._copies[device] = device.to_device(self.on(HOST))
        return self._copies[device]
