"""An op's generated form: the code for one entry of its batch, whose core dims have fixed sizes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from opdef.backends.cpu.codegen.numbers import Number
from opdef.backends.cpu.codegen.values import BOOL, constant
from opdef.core.dtypes import DType, is_complex
from opdef.core.meta import TensorMeta
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.schema import OpSchema

Emitter = TypeVar("Emitter", bound=Callable[..., Any])


class FormContext:
    """What a form knows beyond its inputs and attrs, and how it asks for the reference kernel.

    Attributes:
        outputs: The core shape and the dtype of each result.
        referred, warned: The lanes that `refer` and `warn` have been given.
    """

    def __init__(self, outputs: Sequence[TensorMeta], zeros: Collection[str], wanted: Collection[str]) -> None:
        self.outputs, self._zeros, self._wanted = outputs, zeros, wanted
        self.referred = self.warned = constant(False, BOOL)

    @property
    def out(self) -> TensorMeta:
        return self.outputs[0]

    def is_zero(self, slot: str) -> bool:
        return slot in self._zeros

    def wants(self, slot: str) -> bool:
        """A form may return None for an output that is not wanted."""
        return slot in self._wanted

    def refer(self, lanes: Number) -> None:
        """The reference kernel computes these entries, or raises. That takes a call of Python, so it must be rare."""
        self.referred = self.referred | lanes

    def warn(self, lanes: Number) -> None:
        """The results of these entries are right, but the reference kernel may warn. It is asked until it has."""
        self.warned = self.warned | lanes


class Limit(NamedTuple):
    """The longest side of a core at which a form beats the reference kernel."""

    real: int
    complex: int

    def of(self, dtype: DType) -> int:
        return self.complex if is_complex(dtype) else self.real


class Form(NamedTuple):
    emit: Callable[..., Any]
    in_lanes: Limit
    alone: Limit
    nanoseconds: float
    when: Callable[..., bool] | None


FORMS: dict[OpSchema, Form] = {}
_SMALL = Limit(16, 16)


def form(
    op: OpReference,
    in_lanes: Limit = _SMALL,
    alone: Limit = _SMALL,
    nanoseconds: float = 5,
    when: Callable[..., bool] | None = None,
) -> Callable[[Emitter], Emitter]:
    """Register `def emit(ctx, *inputs, **attrs)` for an op that has a reference kernel, and `...` in its labels.

    Each input is an `Array` of its core dims, which the form must not write to. Each result is an `Array`, a NumPy
    array of numbers or one number, and is cast to its dtype. No lane's result may depend on another lane.

    Args:
        in_lanes, alone: For a batch that fills the lanes, and for one entry at a time.
        nanoseconds: What the reference kernel spends on each element of a small core, in a large batch.
        when: Takes the `TensorMeta` of each core and the attrs, and says whether the form covers them.
    """

    def register(emit: Emitter) -> Emitter:
        FORMS[schema_of(op)] = Form(emit, in_lanes, alone, nanoseconds, when)
        return emit

    return register
