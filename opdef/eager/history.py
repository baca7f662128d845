"""Access to the nodes behind an operand, whichever builder made it."""

from __future__ import annotations

from collections.abc import Callable

from opdef.core.node import building, current_origin
from opdef.core.operand import Operand
from opdef.eager.evaluation import evaluate
from opdef.eager.tape import TAPE, as_values
from opdef.eager.tensor import as_tensors, with_own_memory


def with_history(function: Callable[..., Operand], *operands: Operand) -> Operand:
    """`function(*operands)`, for a function that follows their `producer` and returns a newly computed value.

    An eager tensor has no producer of its own, so the function is given its value on the tape.
    """
    tensors = as_tensors(operands)
    if not tensors:
        return function(*operands)
    with building(TAPE, current_origin()):
        (value,) = as_values([function(*(tensor._saved() for tensor in tensors))])
    evaluate([value])
    return with_own_memory(value)
