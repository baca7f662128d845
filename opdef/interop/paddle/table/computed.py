"""Sizes and positions that an op takes as a tensor, as a list of tensors, or as an attr."""

from __future__ import annotations

from typing import Any, TypeAlias

from opdef import ops
from opdef.core.errors import UnimplementedError
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, Tensors
from opdef.interop.sizes import is_small, known_values, partly_known, stored_numbers

Choice: TypeAlias = Operand | Tensors | Ints | None


def is_fixed(tensor: Operand) -> bool:
    return stored_numbers(tensor) is not None or known_values(tensor) is not None


def entries_of(*choices: Choice) -> list[Any]:
    """The entries of the first choice that is given: numbers, dims, and a scalar tensor for what only a run knows."""
    chosen = next((one for one in choices if isinstance(one, Operand) or one), ())
    entries: list[Any] = []
    for part in [chosen] if isinstance(chosen, Operand) else chosen:
        if not isinstance(part, Operand):
            entries.append(part)
        elif is_small(part):
            for at, known in enumerate(partly_known(part).flat):
                entries.append(_entry(part, at).astype("int64") if known is None else known)
        else:
            raise UnimplementedError(f"sizes are a short list of fixed length, but {part.name!r} is {part.meta}")
    return entries


def _entry(tensor: Operand, at: int) -> Operand:
    return ops.reshape(tensor, -1)[at] if tensor.ndim else tensor


def dims_of(*choices: Choice) -> list[Any]:
    """The same as dims. The run finds those that depend on values, and refuses a negative one."""
    return [ops.size_from(one) if isinstance(one, Operand) else one for one in entries_of(*choices)]


def as_vector(entries: list[Any]) -> Operand:
    return ops.stack([one if isinstance(one, Operand) else ops.full((), one, "int64") for one in entries])
