"""The function that a sample gives for a body."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from opdef.core.bodies import Body
from opdef.core.closed import Graph, trace
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots


class SampleBody:
    """The arrays that `functools.partial` binds are the slot's operands, so the checker can vary them as any input."""

    def __init__(self, slot: Body, function: Any) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"{slot.name} takes a function, not {type(function).__name__}")
        self._slot, self._partial = slot, functools.partial(function)
        self.bound = list(filter(_is_array, (*self._partial.args, *self._partial.keywords.values())))

    def graph(self, schema: OpSchema, inputs: Slots[TensorMeta], attrs: Mapping[str, Any]) -> Graph:
        """Traced anew for each call, as the checker changes shapes and dtypes."""
        arguments, partial = self._slot._arguments(schema, inputs, attrs), self._partial

        def function(*operands: Operand) -> Any:
            bound = itertools.islice(operands, len(arguments), None)
            args = [next(bound) if _is_array(x) else x for x in partial.args]
            keywords = {name: next(bound) if _is_array(x) else x for name, x in partial.keywords.items()}
            return partial.func(*args, *operands[: len(arguments)], **keywords)

        try:
            graph, captured = trace(function, [*arguments, *inputs[schema.input_index(self._slot.name)]])
        except InvalidArgumentError as error:
            # As when it is given a dtype that its ops do not take. That is no fault of the op under test.
            raise InvalidArgumentError(
                f"{self._slot.name} cannot be traced: {error.op_type}: {error.message}"
            ) from None
        if captured:
            raise InvalidArgumentError(f"{self._slot.name} closes over a tensor; bind an array with functools.partial")
        return graph

    def __str__(self) -> str:
        return getattr(self._partial.func, "__name__", "function")


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic)
