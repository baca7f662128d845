"""A call of an op with actual inputs, and the small program that runs it."""

from __future__ import annotations

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from opdef.core.call import apply_op
from opdef.core.devices import HOST
from opdef.core.dtypes import DType, is_differentiable
from opdef.core.inference import infer, promoted_dtype
from opdef.core.literals import Literal
from opdef.core.meta import TensorMeta
from opdef.core.node import metas_of
from opdef.core.operand import Operand
from opdef.core.samples import Draw
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Slot, Slots
from opdef.graph.building import data, parameter, program_guard
from opdef.graph.program import Program
from opdef.runtime.executor import Executor
from opdef.testing.sample_bodies import SampleBody

T = TypeVar("T")
Values: TypeAlias = NDArray[Any]


def labelled(slots: Sequence[Slot], values: Slots[T]) -> dict[str, T]:
    """Each value under the name of its slot, with its position if the slot is variadic."""
    return {
        f"{slot.name}[{position}]" if slot.variadic else slot.name: value
        for slot, group in zip(slots, values, strict=True)
        for position, value in enumerate(group)
    }


def map_slots(function: Callable[[Any], T], values: Slots[Any]) -> Slots[T]:
    return tuple([tuple(map(function, group)) for group in values])


def meta_of(array: Values) -> TensorMeta:
    return TensorMeta(array.shape, array.dtype)


def seeded_draw(dtype: DType, seed: int, purpose: str) -> Draw:
    """Each purpose has a stream of its own, so one call draws the same whichever others are run."""
    return Draw(dtype, np.random.default_rng([seed, zlib.crc32(purpose.encode())]))


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    schema: OpSchema
    inputs: Slots[Values]
    attrs: dict[str, Any]
    seed: int
    sample: int | None = None
    """The call's position among the op's samples, if it is one."""
    redraw: Callable[[int], Slots[Values]] | None = None
    """Gives the inputs that another seed draws."""
    bodies: Mapping[str, SampleBody] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def arrays(self) -> dict[str, Values]:
        return labelled(self.schema.inputs, self.inputs)

    @property
    def size(self) -> int:
        return sum(array.size for group in self.inputs for array in group)

    @property
    def is_empty(self) -> bool:
        return any(array.size == 0 for group in self.inputs for array in group)

    @property
    def options(self) -> tuple[str, tuple[int, ...]]:
        """What a kernel may forget to heed: the attrs, and how many tensors each slot has."""
        return repr(self.attrs), tuple(map(len, self.inputs))

    @property
    def dtype(self) -> DType | None:
        """Of the input that picks the kernel."""
        return None if self.schema.key_input is None else self.inputs[self.schema.key_input][0].dtype

    def draw(self, dtype: DType, purpose: str) -> Draw:
        return seeded_draw(dtype, self.seed, purpose)

    def infer(self) -> Slots[TensorMeta]:
        return infer(self.schema, self._described(), self.node_attrs)

    def apply(self, inputs: Slots[Operand]) -> Slots[Operand]:
        """The call on operands that stand for its inputs."""
        return apply_op(self.schema, inputs, self._with_graphs(metas_of(inputs)))

    @functools.cached_property
    def node_attrs(self) -> dict[str, Any]:
        """The attrs, and the graph of each body."""
        return self._with_graphs(map_slots(meta_of, self.inputs))

    def _with_graphs(self, inputs: Slots[TensorMeta]) -> dict[str, Any]:
        return self.attrs | {name: body.graph(self.schema, inputs, self.attrs) for name, body in self.bodies.items()}

    def mapped(self, function: Callable[[Input, Values], Values]) -> Call:
        slots = zip(self.schema.inputs, self.inputs, strict=True)
        inputs = tuple(tuple(function(slot, array) for array in group) for slot, group in slots)
        return dataclasses.replace(self, inputs=inputs)

    @functools.cached_property
    def promoted(self) -> Call:
        """The call as its kernels see it."""
        dtype = promoted_dtype(self.schema, self._described())
        slots = [self.schema.inputs[index] for index in self.schema.promoted_inputs]
        return self.mapped(lambda slot, array: array.astype(dtype, copy=False) if slot in slots else array)

    def batch_shape(self) -> tuple[int, ...]:
        slots = zip(self.schema.inputs, self.inputs, strict=True)
        return np.broadcast_shapes(
            *(array.shape[: batch_rank(slot, array)] for slot, group in slots for array in group)
        )

    def take(self, entries: Values) -> Call:
        """The call on the batch entries at these flat positions, which gives the batch the shape of `entries`."""
        batch = self.batch_shape()

        def pick(slot: Input, array: Values) -> Values:
            if not is_batched(slot):
                return array
            core = array.shape[batch_rank(slot, array) :]
            flat = np.broadcast_to(array, batch + core).reshape(int(np.prod(batch)), *core)
            # An input with no batch dims may have left out a core dim, and would then be misread.
            return flat[entries] if batch_rank(slot, array) else array

        return self.mapped(pick)

    def values(self) -> list[str]:
        """The inputs as text, unless they are too many to read."""
        shown = {label: array for label, array in self.arrays.items() if 0 < array.size <= 36}
        return [
            f"{label} = {np.array2string(a, precision=5, separator=', ', prefix=f'{label} = ')}"
            for label, a in shown.items()
        ]

    def __str__(self) -> str:
        inputs = [f"{label}: {meta_of(array)}" for label, array in self.arrays.items()]
        attrs = [f"{name}={str(v) if isinstance(v, np.dtype) else v!r}" for name, v in self.attrs.items()]
        bodies = [f"{name}={body}" for name, body in self.bodies.items()]
        return f"{self.schema.type}({', '.join(inputs + bodies + attrs)})"

    def _described(self) -> Slots[Literal]:
        return map_slots(lambda array: Literal(array, meta_of(array)), self.inputs)


def has_only_samples(schema: OpSchema) -> bool:
    """Whether the checker can make no inputs of its own."""
    return any(only for _, only in schema.samples.values())


def is_batched(slot: Slot) -> bool:
    return slot.pattern is not None and slot.pattern.is_batched


def batch_rank(slot: Slot, array: Values) -> int:
    return max(array.ndim - len(slot.pattern.core), 0) if slot.pattern and is_batched(slot) else 0


def observed(call: Call, outputs: Slots[Operand]) -> dict[str, Operand]:
    """What is well defined of the outputs: the op's invariants, or else the outputs themselves."""
    schema, invariants = call.schema, call.schema.invariants
    if invariants is None:
        return labelled(schema.outputs, outputs)
    found = invariants(*(slot.pack(group) for slot, group in zip(schema.outputs, outputs, strict=True)), **call.attrs)
    return {f"invariant {index}": value for index, value in enumerate([found] if isinstance(found, Operand) else found)}


def sources_of(schema: OpSchema, inputs: Slots[Operand]) -> dict[str, Operand]:
    """The inputs that can have a gradient."""
    read = tuple(() if slot.shape_only else group for slot, group in zip(schema.inputs, inputs, strict=True))
    return differentiable(labelled(schema.inputs, read))


def differentiable(values: Mapping[str, Operand]) -> dict[str, Operand]:
    return {label: value for label, value in values.items() if is_differentiable(value.dtype)}


class Sandbox:
    """A program with the arrays that it is fed. With `symbolic`, each dim of each feed has a name of its own."""

    def __init__(self, symbolic: bool = False) -> None:
        self.program = Program()
        self.symbolic = symbolic
        self.feed: dict[str, Values] = {}
        self.executors: dict[tuple[str, bool], Executor] = {}

    def data(self, name: str, array: Values) -> Operand:
        self.feed[name] = array
        with program_guard(self.program):
            return data(name, [None] * array.ndim if self.symbolic else array.shape, array.dtype)

    def run(
        self,
        fetches: Iterable[Operand],
        changed: Mapping[str, Values] | None = None,
        place: str = HOST.name,
        optimize: bool = False,
    ) -> list[Values]:
        if (place, optimize) not in self.executors:
            self.executors[place, optimize] = Executor(place, optimize)
        executor = self.executors[place, optimize]
        if executor.scope:
            executor.scope.clear()
        fetch_list = list(fetches)
        return executor.run(self.program, {**self.feed, **(changed or {})}, fetch_list) if fetch_list else []

    def run_slots(self, fetches: Slots[Operand], **options: Any) -> Slots[Values]:
        results = iter(self.run([value for group in fetches for value in group], **options))
        return map_slots(lambda _: next(results), fetches)


class CallProgram(Sandbox):
    """A program that makes one call."""

    def __init__(self, call: Call, symbolic: bool = False) -> None:
        super().__init__(symbolic)
        self.call = call
        schema = call.schema
        updated = {output.updates.name for output in schema.outputs if output.updates}
        labels = iter(call.arrays)
        with program_guard(self.program):
            self.inputs = tuple(
                tuple((parameter if slot.name in updated else self.data)(next(labels), array) for array in group)
                for slot, group in zip(schema.inputs, call.inputs, strict=True)
            )
            self.outputs = call.apply(self.inputs)

    def results(self, **options: Any) -> Slots[Values]:
        return self.run_slots(self.outputs, **options)
