"""What the writers of all formats share: a program is replayed into a builder that emits the format's ops."""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from opdef import ops
from opdef.core.call import expand_composite, promoted
from opdef.core.dims import Atom, Dim, DimLike, symbol
from opdef.core.dtypes import DType
from opdef.core.errors import DegenerateSpectrumWarning, OpdefError, UnimplementedError
from opdef.core.inference import checked_inputs
from opdef.core.meta import UNKNOWN, Shape, TensorMeta, as_shape, is_concrete
from opdef.core.node import Builder, ancestors, metas_of
from opdef.core.operand import Operand
from opdef.core.origin import user_frame
from opdef.core.registry import table_key
from opdef.core.replay import Replay
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.files.entries import ForeignOp
from opdef.graph.program import Program, builder_for


@dataclass(frozen=True)
class Writing:
    """A native op's foreign form. `write` takes the writer, then what the op's composite would take."""

    write: Callable[..., Any]
    foreign: str
    note: str


_LEFT_OUT: dict[str, Callable[..., Any]] = {
    "limit_at_ties": lambda out, Plain, *inputs, **attrs: Plain,
    "tie_shifts": lambda out, *inputs, **attrs: ops.zeros(*out.result),
    "extrapolate": lambda out, *inputs: [ops.zeros(*meta) for meta in out._results[-1][0]],
    "at_kink": lambda out, Value, *inputs: Value,
    "check_kink": lambda out, *inputs: ops.zeros(*out.result),
}
"""What no other format has: a written gradient is the rule's own at a tie, which only the writing can warn of."""


class Constant(Operand):
    __slots__ = ("array",)
    array: NDArray[Any]

    @property
    def constant_value(self) -> NDArray[Any]:
        return self.array


class Translation(Replay):
    """Gives the written values the names of the program's variables, and notes where each dim can be read."""

    builder: ForeignWriter

    def __init__(self, writer: ForeignWriter, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(writer)
        self._program, self._given = program, values
        self._named: set[Operand] = set()

    def leaf(self, old: Operand) -> Operand:
        value = self.builder.temporary(old.meta) if old.constant_value is None else super().leaf(old)
        if self._program.var(old).kind == "parameter":
            self.builder.weights[value] = self._given.get(old.name)
        self.adopt(old, value)
        return value

    def adopt(self, old: Operand, new: Operand) -> None:
        self.values[old] = new
        if new not in self._named:
            self._named.add(new)
            new._name = old.name
        self.builder.note_dims(new, old.shape)


class ForeignWriter(Builder):
    """What a table entry writes to. Native ops called on its operands are written by their own entries."""

    framework: ClassVar[str]
    """The name under which users give entries."""
    title: ClassVar[str]
    """The format's name in "<title> has no such op"."""
    form: ClassVar[str]
    """The words in "these ops have no <form>"."""
    table: ClassVar[Mapping[str, Writing]]
    size_dtype: ClassVar[DType]

    def __init__(self, program: Program, values: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        self._program = program
        self._replay = Translation(self, program, values)
        self.weights: dict[Operand, NDArray[Any] | None] = {}
        self._sizes: dict[DimLike, Operand] = {}
        self.holders: dict[DimLike, tuple[Operand, int]] = {}
        """For each symbolic dim, a tensor that has it, and where."""
        self._calls: list[tuple[OpSchema, Slots[TensorMeta]]] = []
        """The native ops being written with their results, the innermost last."""
        self._names = (name for n in itertools.count() if (name := f"tmp_{n}") not in program.global_block().vars)

    @abc.abstractmethod
    def check_dtype(self, dtype: DType) -> None:
        """Refuse a dtype that the format lacks."""

    @abc.abstractmethod
    def size_along(self, tensor: Operand, axis: int) -> Operand:
        """A tensor of shape [1] that holds one of the dims of `tensor`."""

    @abc.abstractmethod
    def foreign_op(self, op: ForeignOp) -> Any:
        """Add the node that a user's entry returned for the native op being written, and return its results."""

    @property
    def schema(self) -> OpSchema:
        """The native op being written."""
        return self._calls[-1][0]

    @property
    def results(self) -> Slots[TensorMeta]:
        return self._calls[-1][1]

    @property
    def result(self) -> TensorMeta:
        return self.results[0][0]

    def note_dims(self, tensor: Operand, shape: Shape) -> None:
        for axis, dim in enumerate(shape):
            if isinstance(dim, Dim):
                self.holders.setdefault(dim, (tensor, axis))

    @contextlib.contextmanager
    def inner_scope(self) -> Iterator[None]:
        """For writing a body. What is outside it cannot read the sizes that it computes."""
        outer, self._sizes, self.holders = (self._sizes, self.holders), dict(self._sizes), dict(self.holders)
        try:
            yield
        finally:
            self._sizes, self.holders = outer

    def temporary(self, meta: TensorMeta) -> Operand:
        return Operand(self, next(self._names), meta)

    def constant(self, array: NDArray[Any]) -> Operand:
        constant = Constant(self, next(self._names), TensorMeta(array.shape, array.dtype))
        constant.array = array
        return constant

    def size(self, dim: DimLike) -> Operand:
        """A tensor of shape [1] that holds the size."""
        if dim not in self._sizes:
            self._sizes[dim] = self._compute_size(dim)
        return self._sizes[dim]

    def _compute_size(self, dim: DimLike) -> Operand:
        if isinstance(dim, int):
            limit = np.iinfo(self.size_dtype)
            if abs(dim) > limit.max:
                raise UnimplementedError(f"{self.title} computes sizes in {limit.bits} bits, which cannot hold {dim}")
            return self.constant(np.array([dim], self.size_dtype))
        if dim in self.holders:
            return self.size_along(*self.holders[dim])
        terms = [
            functools.reduce(operator.mul, map(self._atom_size, factors), self.size(count))
            for factors, count in dim.terms.items()
        ]
        return functools.reduce(operator.add, terms)

    def _atom_size(self, atom: Atom) -> Operand:
        if atom.function is None:
            if symbol(atom.text) not in self.holders:
                raise UnimplementedError(f"no tensor has the dim {atom.text} by itself")
            return self.size(symbol(atom.text))
        combine = {"//": ops.floor_divide, "min": ops.minimum, "max": ops.maximum, "broadcast": _broadcast_sizes}
        return functools.reduce(combine[atom.function], map(self.size, atom.args))

    def replay_up_to(self, fetches: Iterable[Operand]) -> list[Operand]:
        """Write what the fetches need, or raise an error that names every op in the way. Returns the feeds."""
        feeds = [self._replay.value_of(self._program.var(name)) for name in self._program.feed_names]
        refusals: Counter[str] = Counter()
        nodes = ancestors(fetches, builder_for(self._program).dependencies)
        for node in nodes:
            try:
                self._replay.add(node)
            except OpdefError as error:
                part = error.op_type not in (None, node.schema.type)
                reason = f"it needs {error.op_type}: {error.message}" if part else error.message
                refusals[f"{node.schema.type}: {reason}"] += 1
                for value in node.all_results():
                    self._replay.adopt(value, self.temporary(value.meta))
        if refusals:
            lines = [f"{reason} ({count} op{'s' * (count > 1)})" for reason, count in refusals.items()]
            raise UnimplementedError("\n  ".join([f"these ops have no {self.form}:", *lines]))
        # `at_kink` loses nothing: its derivatives are other nodes.
        if {table_key(node.schema) for node in nodes} & _LEFT_OUT.keys() - {"at_kink"}:
            message = (
                f"{self.title} cannot hold what opdef does at tied eigenvalues, tied singular values and kinks. There "
                "the written derivative can be wrong, with no further warning; a .json file keeps it right"
            )
            warnings.warn(message, DegenerateSpectrumWarning, stacklevel=user_frame()[1])
        return feeds

    def emit(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        if not any(UNKNOWN in meta.shape for meta in itertools.chain(*metas)):
            return self._write(schema, operands, attrs, metas)
        results = self._write(schema, operands, attrs, self._spelled_out(schema, operands, attrs, metas))
        for value, meta in zip(itertools.chain(*results), itertools.chain(*metas), strict=True):
            value.meta = self._with_names(meta)
            self.note_dims(value, value.shape)
        return results

    def _spelled_out(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[TensorMeta]:
        """Inference forgets a dim whose formula has grown long, but an entry may have to compute that size."""
        if schema.infer and not schema.has_sizes_from_values:
            inferred = schema.infer(*schema.pack_inputs(checked_inputs(schema, operands)), **attrs)
            metas = schema.unpack_outputs(inferred, "the InferShape function")
        return tuple(tuple(map(self._with_names, group)) for group in metas)

    def _with_names(self, meta: TensorMeta) -> TensorMeta:
        shape = (symbol(f"_{next(self._names)}") if dim == UNKNOWN else dim for dim in as_shape(meta.shape))
        return TensorMeta(tuple(shape), np.dtype(meta.dtype))

    def _write(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        for meta in itertools.chain(*metas):
            self.check_dtype(meta.dtype)
        operands = promoted(schema, operands)
        self._calls.append((schema, metas))
        try:
            written = self._by_entry(schema, schema.pack_inputs(operands), attrs)
        finally:
            self._calls.pop()
        if written is not None:
            return schema.unpack_outputs(written, f"its {self.form}")
        # Beside a gradient rule, a composite may rely on knowing every size.
        shapes = [meta.shape for group in (*metas_of(operands), *metas) for meta in group]
        if schema.composite and (not schema.grad_maker or all(map(is_concrete, shapes))):
            return expand_composite(self, schema, operands, attrs, metas)
        raise UnimplementedError(f"{self.title} has no such op")

    def emit_late(
        self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any], metas: Slots[TensorMeta]
    ) -> Slots[Operand]:
        results = super().emit_late(schema, operands, attrs, metas)
        for value in itertools.chain(*results):
            self.note_dims(value, value.shape)
        return results

    def _by_entry(self, schema: OpSchema, inputs: list[Any], attrs: dict[str, Any]) -> Any:
        """The results by a user's entry or else by the table's, or None if neither writes the call."""
        written = schema.writers[self.framework](*inputs, **attrs) if self.framework in schema.writers else None
        if isinstance(written, ForeignOp):
            return self.foreign_op(written)
        if written is None and table_key(schema) in _LEFT_OUT:
            return _LEFT_OUT[schema.type](self, *inputs, **attrs)
        if written is None and table_key(schema) in self.table:
            return self.table[schema.type].write(self, *inputs, **attrs)
        return written


def _broadcast_sizes(a: Operand, b: Operand) -> Operand:
    return ops.maximum(a, b) * ops.minimum(ops.minimum(a, b), 1)
