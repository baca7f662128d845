"""When two results count as the same."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from opdef.core.dtypes import DType, accumulator_dtype, epsilon, float64, is_complex, is_differentiable, real_dtype
from opdef.core.meta import format_shape
from opdef.core.slots import Slots
from opdef.graph.building import program_guard
from opdef.testing.calls import Call, Sandbox, Values, labelled, map_slots, meta_of, observed
from opdef.testing.report import Fault


def in_double(array: Values) -> Values:
    return array.astype(np.complex128 if is_complex(array.dtype) else np.float64)


def coarsest(dtypes: Iterable[DType]) -> DType:
    """The real dtype whose rounding limits a computation that passes through all of these."""
    return max((real_dtype(dtype) for dtype in dtypes if is_differentiable(dtype)), key=epsilon, default=float64)


def magnitude(arrays: Iterable[Values]) -> float:
    """The largest finite magnitude among the floating and complex arrays."""
    sizes = (abs(in_double(array)) for array in arrays if is_differentiable(array.dtype))
    return max((float(size.max(initial=0, where=np.isfinite(size))) for size in sizes), default=0)


def difference(call: Call, found: Mapping[str, Values], expected: Mapping[str, Values]) -> str | None:
    """Words for the first way in which `found` is not `expected`, or None if rounding explains it all."""
    if list(found) != list(expected):
        return f"there are {', '.join(found)} in place of {', '.join(expected)}"
    for label, array in found.items():
        right = expected[label]
        if meta_of(array) != meta_of(right):
            return f"{label} is {meta_of(array)}, not {meta_of(right)}"
        if np.array_equal(array, right):
            continue
        wrong = ~_close(call, array, right) if is_differentiable(array.dtype) else array != right
        if wrong.any():
            index = np.unravel_index(np.argmax(wrong), wrong.shape)
            return f"{label}{format_shape(index) if index else ''} is {array[index]!s}, not {right[index]!s}"
    return None


def _close(call: Call, found: Values, expected: Values) -> Values:
    inputs = call.arrays.values()
    asked_for = (value for value in call.attrs.values() if isinstance(value, np.dtype))
    precision = coarsest([found.dtype, *asked_for, *(array.dtype for array in inputs)])
    rounding = epsilon(precision)
    # Two sound algorithms differ by rounding times a condition number. Half precision has no digits to spare.
    relative = max(np.sqrt(epsilon(accumulator_dtype(precision))), 8 * rounding)
    # A result that cancels to almost nothing still carries the rounding of its inputs.
    absolute = relative * magnitude([expected]) + 4 * rounding * magnitude(inputs)
    a, b = in_double(found), in_double(expected)
    return np.asarray((np.isfinite(b) & (abs(a - b) <= absolute)) | (a == b) | (np.isnan(a) & np.isnan(b)))


def require_equal(call: Call, found: Mapping[str, Values], expected: Mapping[str, Values], claim: str) -> None:
    if detail := difference(call, found, expected):
        raise Fault(f"{claim}: {detail}")


def require_same_outputs(call: Call, found: Slots[Values], expected: Slots[Values], claim: str) -> None:
    """Raise a Fault that starts with `claim`, unless the outputs differ only in what is arbitrary about them."""
    slots = call.schema.outputs
    detail = difference(call, labelled(slots, found), labelled(slots, expected))
    if detail is None:
        return
    if call.schema.invariants is None or map_slots(meta_of, found) != map_slots(meta_of, expected):
        raise Fault(f"{claim}: {detail}")
    if changed := difference(call, _invariants(call, found), _invariants(call, expected)):
        raise Fault(f"{claim}: {changed}")


def _invariants(call: Call, outputs: Slots[Values]) -> dict[str, Values]:
    sandbox, numbers = Sandbox(), itertools.count()
    with program_guard(sandbox.program):
        values = observed(call, map_slots(lambda array: sandbox.data(f"output {next(numbers)}", array), outputs))
    return dict(zip(values, sandbox.run(values.values()), strict=True))
