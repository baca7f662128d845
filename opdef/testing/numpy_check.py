"""Compares an op with the NumPy function that it names."""

from __future__ import annotations

import numpy as np

from opdef.core.dtypes import HALF, is_complex, is_differentiable
from opdef.core.numpy_hooks import resolved
from opdef.core.slots import Slots
from opdef.testing.calls import Call, Values
from opdef.testing.comparison import require_same_outputs
from opdef.testing.report import Fault
from opdef.transforms.numpy_api.table import Function, name_of


def check_numpy(call: Call, name: Function | str, expected: Slots[Values]) -> bool:
    """False if NumPy refuses the values, or would compute in another precision."""
    schema, function = call.schema, resolved(name)
    if any(array.dtype in HALF for array in call.arrays.values()):
        return False
    attrs = {key: value for key, value in call.attrs.items() if value != getattr(schema.attrs.get(key), "default", ...)}
    try:
        returned = function(*schema.pack_inputs(call.inputs), **attrs)
    except (TypeError, ValueError, IndexError) as error:
        if "keyword argument" in str(error):
            raise Fault(f"{name_of(function)} does not take the op's attrs: {error}") from None
        return False
    found = tuple(tuple(map(np.asarray, group)) for group in schema.unpack_outputs(returned, name_of(function)))
    is_whole = not any(is_differentiable(array.dtype) for array in call.arrays.values())
    if isinstance(function, np.ufunc) and is_whole and not name_of(function).startswith("numpy."):
        # Dispatch converts integers as the ufunc does, and the op may have its own way.
        return False
    # NumPy returns real eigenvalues where it can, which no inferred dtype can follow.
    found = tuple(
        tuple(a + 0j if is_complex(b.dtype) else a for a, b in zip(theirs, ours, strict=False))
        for theirs, ours in zip(found, expected, strict=True)
    )
    require_same_outputs(call, expected, found, f"it disagrees with {name_of(function)}")
    return True
