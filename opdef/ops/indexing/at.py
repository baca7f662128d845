"""Reading, setting and adding at any index that NumPy takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opdef import InvalidArgumentError, Operand, constant, ops
from opdef.extend import DType, OperandLike, common_dtype, plain_function, to_array
from opdef.ops.indexing.selections import Picks, Selection, selections, stacked


@plain_function
def get_at(x: OperandLike, index: Any) -> Operand:
    """`x[index]`. Unlike NumPy's indexing, it also works when `x` is an array and the index is a variable.

    Args:
        index: As in NumPy: integers, slices, None, `...`, integer arrays and masks, or a tuple of them.
    """
    part, steps = selections(_as_operand(x), index)
    for step in steps:
        part = step.read(part)
    return part


@plain_function
def set_at(x: OperandLike, index: Any, values: OperandLike) -> Operand:
    """A copy of `x` after `x[index] = values`. Write slices with `np.s_`, as in `np.s_[1:, mask]`.

    The values are cast as NumPy casts them, but complex to real is refused. For a repeated index the last one stays.
    """
    whole = _as_operand(x)
    given = _as_operand(values, whole.dtype)
    if given.dtype.kind == "c" and whole.dtype.kind not in "cb":
        raise InvalidArgumentError(
            f"writing {given.dtype} values into a {whole.dtype} array would drop the imaginary part; "
            "make the array with dtype=complex, or write their .real"
        )
    cast = given.astype(whole.dtype)
    return _changed(whole, index, lambda step, part: step.write(part, cast))


@plain_function
def add_at(x: OperandLike, index: Any, values: OperandLike) -> Operand:
    """A copy of `x` after `np.add.at(x, index, values)`: a repeated index adds each time."""
    whole = _as_operand(x)
    terms = _as_operand(values, whole.dtype)
    if not np.can_cast(common_dtype(terms.dtype, whole.dtype), whole.dtype, "same_kind"):
        raise InvalidArgumentError(f"{terms.dtype} values cannot be added into {whole.dtype}; cast one of them first")
    terms = terms.astype(whole.dtype)

    def add(step: Selection, part: Operand) -> Operand:
        return step.add(part, terms) if isinstance(step, Picks) else step.write(part, ops.add(step.read(part), terms))

    return _changed(whole, index, add)


def _changed(x: Operand, index: Any, change: Callable[[Selection, Operand], Operand]) -> Operand:
    """`change` makes the last selection. What it returns is written back through the others."""
    x, (*outer, last) = selections(x, index)
    parts = [x]
    for step in outer:
        parts.append(step.read(parts[-1]))
    changed = change(last, parts.pop())
    for step in reversed(outer):
        changed = step.write(parts.pop(), changed)
    return changed


def _as_operand(given: Any, dtype: DType | None = None) -> Operand:
    """A Python integer takes `dtype` at once, so that one which does not fit is refused."""
    value = stacked(given)
    if isinstance(value, Operand):
        return value
    return constant(to_array(value, "the value", dtype if type(value) is int and dtype != np.dtype(bool) else None))
