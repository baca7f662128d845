"""Eager mode: tensors that hold values, and the builder that runs each op at once."""

from __future__ import annotations

import enum
import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.core.call import builder_of
from opdef.core.dtypes import NAMES, DType, is_differentiable, kind_rank
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError
from opdef.core.flags import flags
from opdef.core.indices import selects_a_window, set_at
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta, format_shape, may_broadcast_to
from opdef.core.node import Builder, building, current_origin, metas_of, set_default_builder
from opdef.core.operand import Operand, OperandLike
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.eager.conversions import warn_of_lost_gradient
from opdef.eager.evaluation import evaluate, kernel_for, shares_memory
from opdef.eager.storage import Storage
from opdef.eager.tape import TAPE, Contents, TapeNode, Value, as_values

_numbers = itertools.count()


def to_tensor(a: OperandLike, requires_grad: bool = False) -> Tensor:
    """An eager tensor with a copy of `a`: an array, a number, a list, or anything that has DLPack.

    A tensor is copied without its history.

    Args:
        requires_grad: Record what is computed from it, so that `gradients` can take it as an input.
    """
    try:
        if not isinstance(requires_grad, bool | np.bool_):
            raise InvalidArgumentError(f"requires_grad is True or False, not {requires_grad!r}")
        only_dlpack = hasattr(a, "__dlpack__") and not hasattr(a, "__array__")
        array = to_array(np.from_dlpack(a) if only_dlpack else a, "the value")  # type: ignore[arg-type]
        if requires_grad and not is_differentiable(array.dtype):
            raise InvalidArgumentError(f"only floating and complex tensors can require grad, not {NAMES[array.dtype]}")
    except OpdefError as error:
        raise error.at("to_tensor", current_origin()) from None
    return _leaf(array, bool(requires_grad))


def _leaf(array: NDArray[Any], requires_grad: bool) -> Tensor:
    meta = TensorMeta(array.shape, array.dtype)
    return with_own_memory(Value(Contents(f"tensor_{next(_numbers)}", meta, requires_grad, array)))


def with_own_memory(value: Value) -> Tensor:
    """A tensor that takes over the array of `value`, which nothing else shares."""
    return Tensor(value, Storage(value))


class _ViewKind(enum.Flag):
    PLAIN = 0
    BROADCAST = enum.auto()
    DETACHED = enum.auto()
    """No gradient passes from it to its base."""


class _Derivation(NamedTuple):
    """How a view was made, which is recorded anew once its memory has been written to."""

    parent: Tensor
    node: TapeNode
    position: int
    """Among all the node's results."""
    kind: _ViewKind
    """That of the view and of all the views that it comes from."""


class Tensor(Operand):
    """A tensor with a value. It shares its memory, and one count of in-place writes, with its views."""

    __slots__ = ("_array", "_derivation", "_storage", "_value")
    _has_value = True

    def __init__(self, value: Value, storage: Storage, derivation: _Derivation | None = None) -> None:
        super().__init__(EAGER, value.name, value.meta)
        value.contents.holder = object()
        value.known_zero = False
        assert value.contents.array is not None
        self._array = value.contents.array
        self._value = value
        self._storage = storage
        self._derivation = derivation

    @property
    def _memory(self) -> object:
        return self._storage

    @property
    def requires_grad(self) -> bool:
        return self._current().requires_grad

    @property
    def inplace_version(self) -> int:
        return self._storage.version.number

    def numpy(self) -> NDArray[Any]:
        # Unlike an ordinary read-only view, this one cannot be made writable with `setflags`.
        return np.lib.stride_tricks.as_strided(self._array, writeable=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.requires_grad:
            warn_of_lost_gradient(sys._getframe(1))
        return np.array(self.numpy(), dtype, copy=copy)

    def __float__(self) -> float:
        if self.requires_grad:
            warn_of_lost_gradient(sys._getframe(1))
        return float(self.item())

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Consumers may ignore DLPack's read-only flag, so memory that a gradient depends on is never shared."""
        array = self._array
        if copy or self._storage.on_tape or _ViewKind.BROADCAST in self._kind or not array.size:
            if copy is False and array.size:
                raise BufferError(f"{self.name!r} is on a tape or repeats its elements, so it can only be copied")
            return array.copy().__dlpack__(**options)
        capsule = self._storage.window(array).of(self._storage.array).__dlpack__(**options)
        self._storage.exported = True
        return capsule

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, {self.meta}{', requires_grad=True' if self.requires_grad else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.requires_grad and self._current().producer is not None:
            raise PreconditionNotMetError(f"the tape behind {self.name!r} cannot be pickled; use .copy() or .numpy()")
        return to_tensor, (self.numpy(), self.requires_grad)

    def __setitem__(self, index: Any, value: OperandLike) -> None:
        try:
            builder_of([self, value])
            with flags(use_stride_kernel=True, check_nan_inf=False):
                if not selects_a_window(index):
                    index, value = ..., self._with(index, value)
                place = self[index]
            source = _source(value, place.meta)
            if _ViewKind.BROADCAST in self._kind:
                raise InvalidArgumentError(f"{self.name!r} is a view of a broadcast tensor; write into its .copy()")
            if _ViewKind.DETACHED in self._kind and source.requires_grad:
                raise InvalidArgumentError(
                    f"{self.name!r} is a view that stops gradients, so that of {source.name!r} would be lost; "
                    "write into its .copy()"
                )
            self._storage.write(place.numpy(), source)
        except OpdefError as error:
            raise error.at("item assignment", current_origin()) from error.__cause__

    def _with(self, index: Any, value: OperandLike) -> Operand:
        """All of its elements after an assignment at an index that holds an array."""
        if _ViewKind.DETACHED in self._kind and self._storage.value.requires_grad:
            raise InvalidArgumentError(
                f"{self.name!r} is a view that stops gradients, so an index that holds an array would cut off those "
                "of all its elements; write into its .copy()"
            )
        changed: Operand = set_at(self, index, _fitting(value, self.dtype))
        return changed

    @property
    def _kind(self) -> _ViewKind:
        return self._derivation.kind if self._derivation else _ViewKind.PLAIN

    def _current(self) -> Value:
        """What the tensor holds now, with the history of every write so far."""
        outdated, tensor = [], self
        while tensor._derivation is not None and tensor._value.overwritten_at:
            outdated.append((tensor, tensor._derivation))
            tensor = tensor._derivation.parent
        if tensor._derivation is None:
            tensor._value = tensor._storage.value
        for view, derivation in reversed(outdated):
            view._rederive(derivation)
        return self._value

    def _rederive(self, derivation: _Derivation) -> None:
        node, parent = derivation.node, derivation.parent._value
        operands = tuple(
            tuple(parent if value.contents.holder is parent.contents.holder else value for value in as_values(group))
            for group in node.operands
        )
        with building(TAPE, node.origin):
            results = TAPE.emit(node.schema, operands, dict(node.attrs), metas_of(node.results))
        value = as_values(itertools.chain(*results))[derivation.position]
        value.succeed(self._value, self._array, self._storage.version)
        self._value = value

    def _saved(self) -> Value:
        """The current value, for a node that a gradient may pass through."""
        if self._storage.exported:
            return TAPE.constant(self._array.copy())
        self._storage.on_tape = True
        return self._current()


def _fitting(given: OperandLike, dtype: DType) -> Tensor | NDArray[Any]:
    if not isinstance(given, Tensor):
        return to_array(given, "the value", dtype)
    if kind_rank(given.dtype) > kind_rank(dtype):
        raise InvalidArgumentError(f"{NAMES[given.dtype]} values do not fit {NAMES[dtype]}")
    return given


def _source(given: OperandLike, place: TensorMeta) -> Value:
    """What an assignment writes, once it is known to fit."""
    given = _fitting(given, place.dtype)
    source: Operand = given._current() if isinstance(given, Tensor) else TAPE.constant(given)
    shape, surplus = source.shape, max(source.ndim - place.ndim, 0)
    if set(shape[:surplus]) - {1} or not may_broadcast_to(shape[surplus:], place.shape):
        raise InvalidArgumentError(
            f"the value has shape {format_shape(shape)}, which does not broadcast to {format_shape(place.shape)}"
        )
    (fitted,) = as_values([source[(0,) * surplus] if surplus else source])
    evaluate([fitted])
    return fitted


class Eager(Builder):
    """Takes the calls made outside any `program_guard`."""

    operand_kind = "an eager tensor"
    mixing_advice = (
        "feed it or wrap it in opdef.constant to use it in a program, or fetch the variable to use it eagerly"
    )

    def constant(self, array: NDArray[Any]) -> Tensor:
        return _leaf(array, False)

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        groups = [as_tensors(group) for group in operands]
        read = [t for slot, group in zip(schema.inputs, groups, strict=True) if not slot.shape_only for t in group]
        recorded = schema.traits.differentiable and any(tensor.requires_grad for tensor in read)
        values = tuple(
            tuple(t._saved() if recorded and not slot.shape_only else t._current() for t in group)
            for slot, group in zip(schema.inputs, groups, strict=True)
        )
        results = [as_values(group) for group in TAPE.emit(schema, values, attrs, metas)]
        flat = list(itertools.chain(*results))
        node = flat[0].producer if flat else None
        if node is None:
            return tuple(() for _ in results)
        evaluate(flat)
        tensors = {value: _hand_over(node, flat, position, read) for position, value in enumerate(flat)}
        for tensor in tensors.values():
            tensor._storage.on_tape |= recorded
        return tuple(tuple(tensors[value] for value in group) for group in results)


def as_tensors(operands: Sequence[Operand]) -> list[Tensor]:
    return [value for value in operands if isinstance(value, Tensor)]


def _hand_over(node: TapeNode, results: Sequence[Value], position: int, read: Sequence[Tensor]) -> Tensor:
    """A result as a tensor: a view if a strided kernel made it one of a single input, else with its own memory."""
    value = results[position]
    array = value.contents.array
    assert array is not None
    viewed = [tensor for tensor in read if shares_memory(array, tensor._array)]
    if len(viewed) == 1 and (kernel := kernel_for(node)) and kernel.is_view:
        (parent,) = viewed
        kind = parent._kind if node.schema.traits.differentiable else parent._kind | _ViewKind.DETACHED
        if any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)):
            kind |= _ViewKind.BROADCAST
        return Tensor(value, parent._storage, _Derivation(parent, node, position, kind))
    others = [*as_values(node.read_operands()), *results[:position]]
    if any(shares_memory(array, other.contents.array) for other in others):
        value.fill(array.copy(), None)
    return with_own_memory(value)


EAGER = Eager()
set_default_builder(EAGER)
