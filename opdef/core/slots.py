"""The inputs and outputs of an op's declaration."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from opdef.core.domains import Domain
from opdef.core.dtypes import ALL, DType, as_dtype, as_dtypes, complex_dtype, real_dtype
from opdef.core.errors import InvalidArgumentError
from opdef.core.patterns import parse_pattern

T = TypeVar("T")
Slots: TypeAlias = tuple[tuple[T, ...], ...]
"""The values of a node's slots in declared order. An absent optional slot is empty."""


def regrouped(values: Iterable[T], like: Slots[Any]) -> Slots[T]:
    """A flat run of values, in slots as long as those of `like`."""
    remaining = iter(values)
    return tuple(tuple(next(remaining) for _ in group) for group in like)


def graph_name(python_name: str) -> str:
    return python_name.replace("_GRAD", "@GRAD")


@dataclass(frozen=True)
class DTypeRule:
    """A dtype that follows from an input's."""

    source: Input | str
    derive: Callable[[DType], DType]
    wording: str

    @property
    def source_name(self) -> str:
        return graph_name(self.source) if isinstance(self.source, str) else self.source.name

    def __str__(self) -> str:
        return f"{self.wording} {self.source_name}"


def same_as(source: Input | str) -> DTypeRule:
    """The dtype of an input. Name it by a string if it is declared further down."""
    return DTypeRule(source, as_dtype, "the dtype of")


def real_of(source: Input | str) -> DTypeRule:
    """The real dtype of an input's precision."""
    return DTypeRule(source, real_dtype, "the real dtype of")


def complex_of(source: Input | str) -> DTypeRule:
    """The complex dtype of an input's precision."""
    return DTypeRule(source, complex_dtype, "the complex dtype of")


class Slot:
    def __init__(self, shape: str | None, optional: bool, variadic: bool, doc: str, arg: str | None) -> None:
        if not isinstance(shape, str | None):
            raise InvalidArgumentError(f"a shape pattern is a string such as '... N N', not {shape!r}")
        self.pattern = None if shape is None else parse_pattern(shape)
        self.optional = optional
        self.variadic = variadic
        self.doc = doc
        self.arg = arg or ""
        self.python_name = ""
        self.name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        if not self.name:
            self.python_name = name
            self.name = graph_name(name)
            self.arg = self.arg or name.lower()

    def pack(self, values: Sequence[Any]) -> Any:
        """The slot's values as functions see them: a list, one value, or None."""
        return list(values) if self.variadic else values[0] if values else None

    def unpack(self, value: Any) -> tuple[Any, ...]:
        if value is None:
            return ()
        return tuple(value) if self.variadic else (value,)


class Input(Slot):
    """An input slot.

    Args:
        shape: A pattern such as "... N N". None accepts any shape.
        dtypes: The accepted dtypes. Inputs that list the same ones must agree in each call.
        dtype: In place of `dtypes`, a rule such as `real_of(X)`.
        domain: The values that are valid, such as `HERMITIAN`.
        optional: The slot may be left out.
        variadic: The slot takes a list of tensors, each matching `shape`.
        shape_only: The op reads no values: its kernel gets a `TensorMeta`, and no gradient flows.
        arg: The parameter's name in `ops.<type>`; by default the slot's, in lower case.
        mixed_dtypes: Each tensor of the slot has a dtype of its own, which need not agree with any other.
    """

    is_body = False

    def __init__(
        self,
        shape: str | None = None,
        *,
        dtypes: Iterable[DTypeLike] = ALL,
        dtype: DTypeRule | None = None,
        domain: Domain | None = None,
        optional: bool = False,
        variadic: bool = False,
        shape_only: bool = False,
        arg: str | None = None,
        doc: str = "",
        mixed_dtypes: bool = False,
    ) -> None:
        super().__init__(shape, optional, variadic, doc, arg)
        if not isinstance(dtype, DTypeRule | None):
            raise InvalidArgumentError(f"an Input's dtype is a rule such as real_of(X); write dtypes=[{dtype!r}]")
        self.dtypes = as_dtypes(dtypes)
        if not isinstance(domain, Domain | None):
            raise InvalidArgumentError(f"a domain is an opdef.Domain such as opdef.POSITIVE, not {domain!r}")
        self.dtype = dtype
        self.domain = domain
        self.shape_only = shape_only
        self.mixed_dtypes = mixed_dtypes
        self.is_required = not optional


class Output(Slot):
    """An output slot.

    Args:
        shape: A pattern over the names that the inputs bind. None leaves it to `infer_shape`.
        dtype: A dtype, or a rule such as `real_of(X)`; by default the first input's.
        optional: A node may leave the slot unbound, and InferShape may return None for it.
        variadic: The slot is a list of tensors, whose length `infer_shape` decides.
        updates: An input that holds a parameter. A run that computes this output stores it in the
            scope as the parameter's new value.
        arg: The field's name in the named tuple of results; by default the slot's, in lower case.
        from_values: The names of dims that only the kernel's result tells, as in `Output("K", from_values="K")`.
            An InferShape function uses the same names, or -1. Outputs that use one name get one size.
    """

    def __init__(
        self,
        shape: str | None = None,
        *,
        dtype: DTypeRule | DTypeLike | None = None,
        optional: bool = False,
        variadic: bool = False,
        updates: Input | None = None,
        arg: str | None = None,
        doc: str = "",
        from_values: str = "",
    ) -> None:
        super().__init__(shape, optional, variadic, doc, arg)
        if not (isinstance(from_values, str) and all(map(str.isidentifier, from_values.split()))):
            raise InvalidArgumentError(f"from_values names dims, as in 'K' or 'K L', not {from_values!r}")
        self.from_values = frozenset(from_values.split())
        if self.pattern and self.from_values:
            for name in sorted(self.from_values - self.pattern.used_names):
                raise InvalidArgumentError(f"from_values names {name}, which the pattern {self.pattern} lacks")
            if self.pattern.is_batched:
                raise InvalidArgumentError(
                    "'...' says that batch entries are independent, but they would share a size that depends on "
                    "their values; write *S"
                )
            self.pattern = replace(self.pattern, from_values=self.from_values)
        if isinstance(dtype, Input):
            raise InvalidArgumentError("to follow an input, write dtype=same_as(X), real_of(X) or complex_of(X)")
        if not isinstance(updates, Input | None):
            raise InvalidArgumentError(f"updates takes the Input itself, not {updates!r}")
        self.dtype = dtype if isinstance(dtype, DTypeRule | None) else as_dtype(dtype)
        self.updates = updates
