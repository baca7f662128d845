"""Checks that call each kernel directly, on arrays that it could write to and in every layout."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opdef.core.call import expand_composite, promoted
from opdef.core.context import KernelContext, as_opdef_error
from opdef.core.devices import HOST, Array, Device
from opdef.core.errors import InvalidArgumentError
from opdef.core.kernels import Kernel, KernelRequest
from opdef.core.late_dims import as_returned
from opdef.core.meta import TensorMeta
from opdef.core.node import metas_of
from opdef.core.slots import Slots
from opdef.graph.program import builder_for
from opdef.runtime.fallback import with_host_fallback
from opdef.testing.calls import Call, CallProgram, Values, labelled, map_slots, meta_of
from opdef.testing.comparison import require_same_outputs
from opdef.testing.report import Fault
from opdef.testing.selection import wants

Layout = Callable[[Device, Values], Array]


def _c_order(device: Device, array: Values) -> Array:
    return device.to_device(array.copy())


def _fortran_order(device: Device, array: Values) -> Array:
    return device.xp.permute_dims(device.to_device(array.T.copy()), tuple(reversed(range(array.ndim))))


def _sliced(device: Device, array: Values) -> Array:
    picked = (*[slice(1, None)] * (array.ndim - 1), slice(1, None, 2))
    larger = np.full([*(size + 1 for size in array.shape[:-1]), 2 * array.shape[-1]], 7, array.dtype)
    larger[picked] = array
    return device.to_device(larger)[picked]


def _reversed(device: Device, array: Values) -> Array:
    try:
        return device.xp.flip(device.to_device(np.flip(array).copy()))
    except NotImplementedError:  # As in PyTorch for some dtypes, which then never have this layout.
        return _c_order(device, array)


LAYOUTS: dict[str, Layout] = {"Fortran-ordered": _fortran_order, "sliced": _sliced, "reversed": _reversed}


def kernels_for(graph: CallProgram, device: Device) -> list[Kernel]:
    """The kernels that some run on `device` could pick for the call.

    On the host that includes a portable kernel behind a "cpu" one, which stands in for the devices it serves.
    """
    call = graph.call.promoted
    request = KernelRequest(call.schema, map_slots(meta_of, call.inputs), metas_of(graph.outputs), call.node_attrs)
    if device is not HOST and request.find(device, tuned=True) is None:
        return []
    fitting = [k for k in call.schema.kernels if k.backend in (device.name, "any") and request.dtype in k.dtypes]
    best = {
        (kernel.layout, kernel.backend if device is HOST else None): kernel
        for kernel in sorted(fitting, key=Kernel.specificity)
        if kernel.when is None
    }
    return [*best.values(), *(kernel for kernel in fitting if kernel.when and wants(kernel, call))]


def run_kernel(
    graph: CallProgram, kernel: Kernel, device: Device, layouts: Iterator[Layout] | None = None
) -> Slots[Values]:
    """The kernel's results, once they are known to be as inferred and its inputs to be unharmed."""
    call = graph.call.promoted
    schema, who = call.schema, f"kernel {kernel.name}"
    chosen = layouts or itertools.repeat(_c_order)

    def place(array: Values) -> Array:
        layout = next(chosen)
        return (layout if array.ndim and array.size else _c_order)(device, array)

    given = tuple(
        tuple(map(meta_of if slot.shape_only else place, group))
        for slot, group in zip(schema.inputs, call.inputs, strict=True)
    )
    arrays = {label: x for label, x in labelled(schema.inputs, given).items() if not isinstance(x, TensorMeta)}
    context = KernelContext(graph.program.ops[0], device, schema.type)
    # The author of a kernel wants to hear that it is not portable, but cannot mend a built-in one.
    function = (with_host_fallback(kernel, device) if kernel.is_builtin else kernel).function

    def compute() -> Slots[Any]:
        try:
            returned = function(context, *schema.pack_inputs(given), **graph.call.node_attrs)
        except Exception as error:
            raise Fault(as_opdef_error(error, who).message) from error
        try:
            return schema.unpack_outputs(returned, who)
        except InvalidArgumentError as error:
            raise Fault(error.message, "shape") from None

    results = compute()
    outputs = labelled(schema.outputs, results)
    for label, array in arrays.items():
        if device.to_host(array).tobytes() != call.arrays[label].tobytes():
            raise Fault(f"{who} wrote to its input {label}", "inputs unchanged")
    _check_metas(who, device, outputs, labelled(schema.outputs, as_returned(metas_of(graph.outputs), results)))
    if device is HOST and not kernel.is_view:
        _check_aliasing(who, arrays, outputs, labelled(schema.outputs, compute()) if layouts is None else {})
    return map_slots(device.to_host, results)


def _check_metas(who: str, device: Device, outputs: dict[str, Any], inferred: dict[str, TensorMeta]) -> None:
    for label in sorted(inferred.keys() - outputs.keys()):
        raise Fault(f"{who} returned nothing for {label}", "shape")
    for label, array in outputs.items():
        if not (isinstance(array, np.ndarray | np.generic) if device is HOST else device.holds(array)):
            raise Fault(f"{who} returned {type(array).__name__} for {label}, not an array on {device.name}", "dtype")
        found, expected = device.meta_of(array), inferred.get(label)
        if found != expected:
            check = "dtype" if expected and found.shape == expected.shape else "shape"
            raise Fault(f"{who} returned {found} for {label}, but {expected} was inferred", check)


def _check_aliasing(who: str, inputs: dict[str, Values], outputs: dict[str, Values], again: dict[str, Values]) -> None:
    for label, array in outputs.items():
        others = {f"its input {name}": other for name, other in inputs.items()}
        others |= {f"its output {name}": other for name, other in outputs.items() if name != label}
        others |= {f"{name} of its next call": other for name, other in again.items()}
        for name, other in others.items():
            if np.shares_memory(array, other):
                remedy = 'copy it, or register the kernel with layout="strided"'
                raise Fault(f"{who} returned {label} in the memory of {name}; {remedy}", "aliasing")


def check_layouts(graph: CallProgram, device: Device, expected: Slots[Values]) -> bool:
    """Each input takes each layout in turn, while its neighbours have others."""
    kernels = kernels_for(graph, device)
    for kernel, shift in itertools.product(kernels, range(len(LAYOUTS))):
        names = [*LAYOUTS][shift:] + [*LAYOUTS][:shift]
        found = run_kernel(graph, kernel, device, itertools.cycle(LAYOUTS[name] for name in names))
        read = tuple(() if s.shape_only else g for s, g in zip(graph.call.schema.inputs, graph.inputs, strict=True))
        pairs = zip(labelled(graph.call.schema.inputs, read), itertools.cycle(names))
        described = ", ".join(f"{label} is {name}" for label, name in pairs)
        require_same_outputs(graph.call, found, expected, f"kernel {kernel.name} changes its result when {described}")
    return bool(kernels)


def composite_results(call: Call, place: str) -> Slots[Values]:
    graph = CallProgram(call)
    operands = promoted(call.schema, graph.inputs)
    builder, metas = builder_for(graph.program), metas_of(graph.outputs)
    outputs = expand_composite(builder, call.schema, operands, call.node_attrs, metas)
    return graph.run_slots(outputs, place=place)
