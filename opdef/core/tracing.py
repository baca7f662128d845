"""The builder that records what a Python function does with its arguments."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from opdef.core.call import builder_of, known_zeros
from opdef.core.devices import read_only
from opdef.core.dims import symbol
from opdef.core.dtypes import kind_rank
from opdef.core.errors import InvalidArgumentError, PreconditionNotMetError
from opdef.core.indices import entries_of, selects_a_window, set_at
from opdef.core.limits import check_op_count
from opdef.core.meta import UNKNOWN, TensorMeta, may_broadcast_to
from opdef.core.node import Builder, Node, active_builder, current_origin
from opdef.core.operand import Operand, OperandLike
from opdef.core.origin import is_called_by_opdef
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.core.writes import View, Writes

# Counted over the process, so that a body's own dims are never taken for those of what surrounds it.
_fresh_dims = itertools.count()


def _in_place(operation: Callable[[Any, Any], Operand], sign: str) -> Callable[[Traced, OperandLike], Operand]:
    def method(self: Traced, other: OperandLike) -> Operand:
        # A value with no dims is a scalar, for which NumPy too binds the name anew.
        if not self.ndim or _writes(self) is None or is_called_by_opdef():
            return operation(self, other)
        result = operation(self, other)
        are_inexact = kind_rank(result.dtype) == kind_rank(self.dtype) > 1
        fits = are_inexact or np.can_cast(result.dtype, self.dtype, "same_kind")
        if not (fits and may_broadcast_to(result.shape, self.shape)):
            raise InvalidArgumentError(
                f"the result is {result.meta}, so it cannot replace {self.name!r}, {self.meta}; write x = x {sign} y"
            ).at(f"{sign}=", current_origin())
        self[...] = result
        return self

    return method


class Traced(Operand):
    """What a function gets and computes while it is traced. It can be written to as a NumPy array can."""

    __slots__ = ("array",)
    array: NDArray[Any]

    __iadd__ = _in_place(operator.add, "+")
    __isub__ = _in_place(operator.sub, "-")
    __imul__ = _in_place(operator.mul, "*")
    __itruediv__ = _in_place(operator.truediv, "/")
    __ipow__ = _in_place(operator.pow, "**")
    __imatmul__ = _in_place(operator.matmul, "@")
    __ifloordiv__ = _in_place(operator.floordiv, "//")
    __imod__ = _in_place(operator.mod, "%")
    __iand__ = _in_place(operator.and_, "&")
    __ior__ = _in_place(operator.or_, "|")
    __ixor__ = _in_place(operator.xor, "^")

    @property
    def _memory(self) -> object:
        writes = self.builder.writes
        return writes and writes.owner(self)

    def copy(self, *args: Any, **kwargs: Any) -> Operand:
        copied = super().copy(*args, **kwargs)
        if (writes := _writes(self)) and (node := copied.producer) and node.operands:
            writes.copies.append(node)
        return copied

    def astype(self, *args: Any, **kwargs: Any) -> Operand:
        cast = super().astype(*args, **kwargs)
        return +self if cast is self and kwargs.get("copy", True) and not is_called_by_opdef() else cast

    def __pos__(self) -> Operand:
        """The same value, which a write into either leaves apart."""
        if _writes(self) is None:
            return self
        copied = self.copy()
        copied.is_weak = self.is_weak
        return copied

    def __getitem__(self, index: Any) -> Operand:
        part = super().__getitem__(index)
        if writes := _writes(self):
            is_view = selects_a_window(index) and (part.ndim or any(entry is ... for entry in entries_of(index)))
            writes.set_view(part, _window(part.builder.adopt(self), index) if is_view else None)
        return part

    def __setitem__(self, index: Any, value: OperandLike) -> None:
        if (writes := _writes(self)) is None:
            return super().__setitem__(index, value)
        view = writes.view_of(value) if type(value) is _Outdated else None
        # The last step of `x[i] += v`, whose view has written to `x` already.
        if view and view.base is self and view.given_index is index and view.write:
            return None
        tracer = builder_of([self])
        assert isinstance(tracer, Tracer)
        owner = writes.owner(tracer.adopt(self))
        if any(owner is stand_in for stand_in in tracer.captured.values()):
            raise PreconditionNotMetError(
                f"{owner.name!r} comes from outside the function that is being traced, which cannot write to it; "
                "write into its .copy(), and return that"
            ).at("item assignment", current_origin())
        return writes.write(self, set_at(self, index, value))

    def _no_value(self, remedy: str) -> NoReturn:
        raise PreconditionNotMetError(
            f"{self.name!r} has no value while its function is traced. {remedy} Arrays and floats that are passed to "
            "an opdef.function are traced; to use the value of one, bind it beforehand with functools.partial"
        )


class TracedConstant(Traced):
    __slots__ = ()

    @property
    def constant_value(self) -> NDArray[Any]:
        return self.array


def _once_refreshed(name: str) -> Any:
    def get(self: _Outdated) -> Any:
        tracer = Operand.__dict__["builder"].__get__(self)
        tracer._check_is_open(self)
        tracer.writes.refresh(self)
        return getattr(self, name)

    return property(get)


class _Outdated(Traced):
    """Its memory has been written to through another value. Whatever asks where it comes from brings it up to date."""

    __slots__ = ()
    builder, producer, constant_value = map(_once_refreshed, ["builder", "producer", "constant_value"])


def _writes(value: Operand) -> Writes | None:
    """Those of the function that is being traced, if it may write."""
    return (active_builder() or value.builder).writes


def _window(base: Operand, index: Any) -> View:
    def as_it_is_now(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(*map(as_it_is_now, (entry.start, entry.stop, entry.step)))
        return +entry if isinstance(entry, Traced) else entry

    fixed = tuple(map(as_it_is_now, entries_of(index)))
    return View(base, lambda base: base[fixed], lambda base, new: set_at(base, fixed, new), index)


def apart(results: Sequence[Operand], given: Iterable[Any]) -> list[Operand]:
    """`results` for a caller who may write to them: none shares its memory with another, or with what was `given`."""
    if not results or (writes := _writes(results[0])) is None:
        return list(results)
    taken = {value for value in given if isinstance(value, Operand)}
    own = []
    for value in results:
        own.append(+value if value in taken or writes.view_of(value) else value)
        taken.add(value)
    return own


class Tracer(Builder):
    """Records nodes. An operand of another builder is captured: an input stands for it from then on.

    Attributes:
        captured: For each captured operand, that input.
        outer: The builder that was active when the tracing began.
        writes: None if its values cannot be written to.
    """

    operand_kind = "a value inside a traced function"
    mixing_advice = "return it from that function to use it elsewhere"
    captures = True

    def __init__(self, writable: bool = False) -> None:
        super().__init__()
        self.writes = Writes(self, _Outdated) if writable else None
        self.captured: dict[Operand, Operand] = {}
        self.outer = active_builder()
        self._count = 0
        self._is_open = True

    def input(self, name: str, meta: TensorMeta, is_weak: bool = False) -> Operand:
        value = Traced(self, name, meta)
        value.is_weak = is_weak
        return value

    def adopt(self, value: Operand) -> Operand:
        if value.builder is self:
            return value
        if value not in self.captured:
            if isinstance(value.builder, Tracer):
                value.builder._check_is_open(value)
            if value.known_zero:
                return known_zeros(self, value.meta)
            self.captured[value] = self.input(value.name, value.meta, value.is_weak)
        return self.captured[value]

    def constant(self, array: NDArray[Any]) -> Operand:
        value = TracedConstant(self, "constant", TensorMeta(array.shape, array.dtype))
        value.array = read_only(array)
        return value

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        if not self._is_open:
            self._check_is_open(next(itertools.chain(*operands)))
        self._count += 1
        check_op_count(self._count)
        node = Node(schema, operands, MappingProxyType(attrs), current_origin())
        name = f"{schema.type}_{self._count}"
        node.results = tuple([tuple([self._result(name, meta, node) for meta in group]) for group in metas])
        if self.writes:
            self.writes.record(node)
        return node.results

    def close(self) -> None:
        """Let go of all that is outside."""
        self._is_open, self.captured, self.outer, self.writes = False, {}, None, None

    def _result(self, name: str, meta: TensorMeta, node: Node) -> Operand:
        value = Traced(self, name, meta, node)
        if UNKNOWN in meta.shape:
            fresh = {axis: f"_t{next(_fresh_dims)}" for axis, dim in enumerate(meta.shape) if dim == UNKNOWN}
            shape = tuple(symbol(fresh[axis]) if axis in fresh else dim for axis, dim in enumerate(meta.shape))
            value.meta = TensorMeta(shape, meta.dtype)
            self.dim_sources.update(dict.fromkeys(fresh.values(), value))
        return value

    def _check_is_open(self, value: Operand) -> None:
        if not self._is_open:
            raise PreconditionNotMetError(
                f"{value.name!r} is {self.operand_kind}, which has returned; {self.mixing_advice}"
            )
