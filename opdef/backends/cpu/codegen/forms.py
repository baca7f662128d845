"""An op's generated form: a function that writes its code, for tensors of fixed sizes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from opdef.backends.cpu.codegen.numbers import Number
from opdef.backends.cpu.codegen.values import BOOL, constant
from opdef.core.dtypes import DType, is_complex
from opdef.core.meta import TensorMeta
from opdef.core.node import Node
from opdef.core.op_maker import OpMaker

Emitter = TypeVar("Emitter", bound=Callable[..., Any])


class FormContext:
    """What a form knows beyond its inputs and attrs, and how it asks for the reference kernel.

    Attributes:
        outputs: The shape and the dtype of each result. For a form of cores, that is the core's shape.
        referred, warned: The lanes that `refer` and `warn` have been given, which is done outside any loop.
    """

    def __init__(self, node: Node, outputs: Sequence[TensorMeta], wanted: Collection[str]) -> None:
        self.node, self.outputs, self.wanted = node, outputs, wanted
        self.referred = self.warned = constant(False, BOOL)

    @property
    def out(self) -> TensorMeta:
        return self.outputs[0]

    @property
    def ties_settled(self) -> bool:
        return bool(self.node.origin and self.node.origin.ties_settled)

    def is_zero(self, slot: str) -> bool:
        group = self.node.operands[self.node.schema.input_index(slot)]
        return bool(group) and all(value.known_zero for value in group)

    def wants(self, slot: str) -> bool:
        """A form may return None for an output that is not wanted."""
        return slot in self.wanted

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
    """How an op is written as code, and what that gains.

    Attributes:
        emit: `emit(ctx, *inputs, **attrs)`. It must not write to an input, and no lane may depend on another.
        takes_cores: `emit` is for one entry of the dims that the op's labels call `...`. It gets an `Array` of core
            dims for each input, and returns an `Array` or a number for each result. Otherwise it is for whole tensors.
        in_lanes, alone: For cores, in a batch that fills the lanes and one at a time.
        streams: It reads each element of its inputs once, so that they may be formulas.
        looks_up: It reads only a few elements of its first input, which may have any size.
        runs_bodies: It writes the code of the node's bodies, too.
        when: Takes the `TensorMeta` of each input and the attrs, and says whether the form covers them.
        leads: Likewise, whether it beats the reference kernel on a large batch. If not, it only joins others that do.
        nanoseconds: What the reference kernel spends on each element of the largest tensor.
        call_microseconds: What it spends on a call.
        compile_milliseconds: What the form's own subroutines take to compile.
    """

    emit: Callable[..., Any]
    takes_cores: bool = False
    in_lanes: Limit = Limit(16, 16)
    alone: Limit = Limit(16, 16)
    streams: bool = False
    looks_up: bool = False
    runs_bodies: bool = False
    when: Callable[..., bool] | None = None
    leads: Callable[..., bool] | None = None
    nanoseconds: float = 0.7
    call_microseconds: float = 3
    compile_milliseconds: float = 0


FORMS: dict[str, Form] = {}
"""By the type of a built-in op."""


def tensor_form(*ops: type[OpMaker] | str, **terms: Any) -> Callable[[Emitter], Emitter]:
    """`terms` are fields of `Form`."""

    def register(emit: Emitter) -> Emitter:
        FORMS.update({op if isinstance(op, str) else op.schema.type: Form(emit, **terms) for op in ops})
        return emit

    return register


def form(*ops: type[OpMaker] | str, **terms: Any) -> Callable[[Emitter], Emitter]:
    """For cores. By default it stands for a reference kernel that calls LAPACK."""
    return tensor_form(*ops, takes_cores=True, **{"call_microseconds": 100, "compile_milliseconds": 80} | terms)


def never(*_: object, **__: object) -> bool:
    return False
