"""The builder that records what a Python function does with its arguments."""

from __future__ import annotations

import itertools
from types import MappingProxyType
from typing import Any, NoReturn

from numpy.typing import NDArray

from opdef.core.call import known_zeros
from opdef.core.devices import read_only
from opdef.core.dims import symbol
from opdef.core.errors import PreconditionNotMetError
from opdef.core.limits import check_op_count
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.node import Builder, Node, active_builder, current_origin
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots

# Counted over the process, so that a body's own dims are never taken for those of what surrounds it.
_fresh_dims = itertools.count()


class Traced(Operand):
    """What a function gets and computes while it is traced."""

    __slots__ = ()

    def _no_value(self, advice: str) -> NoReturn:
        raise PreconditionNotMetError(
            f"{self.name!r} has no value while its function is traced. {advice} Arrays and floats that are passed to "
            "an opdef.function are traced; to use the value of one, bind it beforehand with functools.partial"
        )


class TracedConstant(Traced):
    __slots__ = ("array",)
    array: NDArray[Any]

    @property
    def constant_value(self) -> NDArray[Any]:
        return self.array


class Tracer(Builder):
    """Records nodes. An operand of another builder is captured: an input stands for it from then on.

    Attributes:
        captured: For each captured operand, that input.
        outer: The builder that was active when the tracing began.
    """

    operand_kind = "a value inside a traced function"
    mixing_advice = "return it from that function to use it elsewhere"
    captures = True

    def __init__(self) -> None:
        super().__init__()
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
        return node.results

    def close(self) -> None:
        """Let go of all that is outside."""
        self._is_open, self.captured, self.outer = False, {}, None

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
