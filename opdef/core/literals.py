"""Arrays, numbers, lists and dims given where an operand is expected."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opdef.core.dims import Dim
from opdef.core.dtypes import FLOATING, NAMES, DType, as_dtype, common_dtype, float64, kind_rank, with_python_scalar
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.limits import MAX_RANK
from opdef.core.locks import imported
from opdef.core.meta import TensorMeta
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Slots

if TYPE_CHECKING:
    from opdef.core.operand import Operand

_PYTHON_DTYPES = {kind: as_dtype(kind) for kind in (bool, int, float, complex)} | {Dim: as_dtype(int)}
_EXACT_IN_FLOAT32 = 2**24


class Literal(NamedTuple):
    """An operand-to-be. It joins the program only once the call has been accepted."""

    value: Any
    """An array, a dim, or a weak operand."""
    meta: TensorMeta
    name: str = ""


def to_array(value: Any, subject: str, dtype: DType | None = None) -> NDArray[Any]:
    """A new array of a supported dtype. Python numbers take `dtype` if it is of their kind or above."""
    if type(value) in (int, float) and dtype is not None and dtype in FLOATING and abs(value) < _EXACT_IN_FLOAT32:
        return np.array(value, dtype)
    if isinstance(value, imported("numpy.ma").MaskedArray):
        raise InvalidArgumentError(f"{subject} is a masked array, whose mask would be lost; use .filled()")
    only_real_numbers = isinstance(value, list | tuple | int | str | dict) and _check_items([value], subject)
    try:
        array = np.array(value)
        # NumPy has no dtype for an integer of more than 64 bits.
        if (
            array.dtype == object
            and dtype is not None
            and only_real_numbers
            and (kind_rank(dtype) > 1 or not array.ndim)
        ):
            array = np.array(value, float64 if kind_rank(dtype) > 1 else dtype)
        natural = as_dtype(array.dtype)
        if dtype is None or dtype == natural:
            return array.astype(natural, copy=False)
        if array.size and kind_rank(natural) > kind_rank(dtype):
            raise InvalidArgumentError(f"{NAMES[natural]} values do not fit {NAMES[dtype]}")
        return np.array(value, dtype) if kind_rank(dtype) == 1 else array.astype(dtype)
    except (OpdefError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        reason = error.message if isinstance(error, OpdefError) else str(error)
        raise InvalidArgumentError(f"{subject} cannot be read as an array of numbers: {reason}") from None


def _check_items(items: Sequence[Any], subject: str) -> bool:
    """Refuse what nested lists must not hold, and say whether they hold only Python's real numbers."""
    kinds: set[type] = set()
    for _ in range(MAX_RANK + 2):
        kinds |= (found := set(map(type, items)))
        if found <= _PYTHON_DTYPES.keys():
            break
        for item in items:
            if getattr(item, "requires_grad", False):
                raise InvalidArgumentError(
                    f"{subject} is a list of tensors, whose gradients would be lost; use ops.stack"
                )
            if item is None or isinstance(item, str | dict):
                raise InvalidArgumentError(
                    f"{subject} cannot be read as an array of numbers: {reprlib.repr(item)} is not a number"
                )
        nested = {id(item): item for item in items if isinstance(item, list | tuple)}
        items = list(itertools.chain(*nested.values()))
    return kinds <= {list, tuple, int, float}


def resolve_literals(schema: OpSchema, given: Slots[Any], operand_type: type[Operand]) -> Slots[Any]:
    """`given` with a Literal for each value that is not an operand.

    Python numbers have no dtype of their own and take that of the inputs they must agree with. So
    do lists, except in ops that promote, where NumPy reads them as arrays.
    """
    resolved = [list(group) for group in given]
    for group, places in _sharing_a_dtype(schema, given):
        promotes = group == schema.promoted_inputs
        typed: list[DType] = []
        untyped: list[tuple[int, int, DType]] = []
        for index, position in places:
            value, subject = given[index][position], f"input {schema.inputs[index].name}"
            if isinstance(value, operand_type):
                if value.is_weak:
                    untyped.append((index, position, value.dtype))
                else:
                    typed.append(value.dtype)
            elif type(value) in _PYTHON_DTYPES:
                untyped.append((index, position, _PYTHON_DTYPES[type(value)]))
            elif isinstance(value, list | tuple) and not promotes:
                untyped.append((index, position, to_array(value, subject).dtype))
            else:
                resolved[index][position] = literal = _literal(value, subject, None)
                typed.append(literal.meta.dtype)
        if not untyped:
            continue
        dtype = _dtype_for(schema.inputs[group[0]], typed, [kind for *_, kind in untyped], promotes)
        if promotes and schema.traits.promote:
            dtype = schema.traits.promote(dtype)
        for index, position, _ in untyped:
            resolved[index][position] = _literal(given[index][position], f"input {schema.inputs[index].name}", dtype)
    return tuple(map(tuple, resolved))


def _sharing_a_dtype(schema: OpSchema, given: Slots[Any]) -> Iterator[tuple[tuple[int, ...], list[tuple[int, int]]]]:
    """The slots, and the slot and position of each of their values."""
    for group in schema.dtype_groups:
        places = [(index, position) for index in group for position in range(len(given[index]))]
        if schema.inputs[group[0]].mixed_dtypes:
            yield from ((group, [place]) for place in places)
        else:
            yield group, places


def _dtype_for(slot: Input, typed: Sequence[DType], untyped: Sequence[DType], promotes: bool) -> DType:
    natural = common_dtype(*untyped)
    if typed:
        return with_python_scalar(common_dtype(*typed), natural) if promotes else typed[0]
    roomy = [dtype for dtype in slot.dtypes if kind_rank(dtype) >= kind_rank(natural)]
    if natural in slot.dtypes or not roomy:
        return natural
    return min(roomy, key=lambda dtype: (kind_rank(dtype), -dtype.itemsize))


def _literal(value: Any, subject: str, dtype: DType | None) -> Literal:
    if isinstance(value, Dim) and dtype is not None:
        return Literal(value, TensorMeta((), dtype))
    if getattr(value, "is_weak", False) and dtype is not None:
        if kind_rank(value.dtype) > kind_rank(dtype):
            raise InvalidArgumentError(f"{subject} is {NAMES[value.dtype]}, which does not fit {NAMES[dtype]}")
        return Literal(value, TensorMeta((), dtype), value.name)
    array = to_array(value, subject, dtype)
    return Literal(array, TensorMeta(array.shape, array.dtype))
