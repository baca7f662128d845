"""Folds a graph's shape arithmetic into dims, by evaluating small integer tensors symbolically."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.devices import HOST
from opdef.core.dims import Dim, max_dim, min_dim
from opdef.core.dtypes import INTEGER
from opdef.core.errors import UnimplementedError
from opdef.core.limits import MAX_RANK
from opdef.core.meta import is_concrete
from opdef.core.node import Node, ancestors
from opdef.core.operand import Operand
from opdef.core.registry import table_key
from opdef.graph.variable import Variable
from opdef.ops.shape.index import array_index


def _each(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda _, x, y: np.frompyfunc(function, 2, 1)(x, y)


# What each native op does to arrays of dims. It takes the result's shape, then the op's inputs and attrs.
_ON_DIMS: dict[str, Callable[..., Any]] = {
    "dim_value": lambda _, dim, dtype: dim,
    "full": lambda result, shape, fill_value, dtype: np.full(result, np.array(fill_value, object)),
    "stack": lambda _, parts, axis: np.stack(parts, axis),
    "concat": lambda _, parts, axis: np.concatenate(parts, axis),
    "slice": lambda _, x, index: x[array_index(index, x.shape)],
    "broadcast_to": lambda result, x, shape: np.broadcast_to(x, result),
    "prod": lambda _, x, axis, keepdims, **__: np.prod(x, axis, keepdims=keepdims),
    **dict.fromkeys(
        ["cast", "reshape", "squeeze", "expand_dims", "match_shape", "stop_gradient"],
        lambda result, x, *_, **__: x.reshape(result),
    ),
    "add": _each(operator.add),
    "subtract": _each(operator.sub),
    "multiply": _each(operator.mul),
    "floor_divide": _each(operator.floordiv),
    "remainder": _each(operator.mod),
    "minimum": _each(min_dim),
    "maximum": _each(max_dim),
}


_known: ContextVar[dict[Operand, NDArray[Any] | None]] = ContextVar("opdef_known_sizes")
_changing: ContextVar[Container[str]] = ContextVar("opdef_changing_weights", default=())


@contextlib.contextmanager
def remembering_sizes(changing_weights: Iterable[str]) -> Iterator[None]:
    """Evaluate each tensor once, however many later ones depend on it. A weight that runs change is never known."""
    known, changing = _known.set({}), _changing.set(set(changing_weights))
    try:
        yield
    finally:
        _known.reset(known)
        _changing.reset(changing)


def holds_sizes(value: Operand) -> bool:
    return value.dtype in INTEGER and is_concrete(value.shape) and value.meta.size <= MAX_RANK


def _stored(value: Operand) -> NDArray[Any] | None:
    stored = value.stored if isinstance(value, Variable) and value.name not in _changing.get() else None
    return stored.on(HOST) if stored else None


def known_values(tensor: Operand) -> NDArray[Any] | None:
    """The tensor as an array of ints and dims, unless it depends on the values of a feed."""
    known = _known.get({})

    def unknown_inputs(node: Node) -> list[Operand]:
        return [value for value in node.read_operands() if holds_sizes(value) and value not in known]

    def look_up(value: Operand) -> NDArray[Any] | None:
        stored = _stored(value) if holds_sizes(value) else None
        return known.get(value) if stored is None else stored.astype(object)

    for node in ancestors([tensor], unknown_inputs):
        result, inputs = node.all_results()[0], tuple(tuple(map(look_up, group)) for group in node.operands)
        if (
            table_key(node.schema) in _ON_DIMS
            and holds_sizes(result)
            and all(x is not None for group in inputs for x in group)
        ):
            values = _ON_DIMS[node.schema.type](result.shape, *node.schema.pack_inputs(inputs), **node.attrs)
            known[result] = np.array(values, object)
        else:
            known[result] = None
    return look_up(tensor)


def sizes_of(*choices: Operand | Sequence[Operand] | Sequence[int] | None) -> list[Any]:
    """The dims of the first choice that is given: a tensor, a list of one-element tensors, or an attr."""
    chosen = next((one for one in choices if isinstance(one, Operand) or one), ())
    sizes: list[int | Dim] = []
    for part in [chosen] if isinstance(chosen, Operand) else chosen:
        values = known_values(part) if isinstance(part, Operand) else np.array(part, object)
        if values is None:
            raise UnimplementedError("a size or axis that depends on the values of a tensor is not supported")
        sizes.extend(values.flat)
    return sizes


def fixed_numbers(tensor: Operand) -> list[Any]:
    """As `sizes_of`, for a tensor that may hold floats."""
    node = tensor.producer
    if node is not None and node.schema.type == "full" and tensor.meta.size in (1, 2):
        return [node.attrs["fill_value"]] * int(tensor.meta.size)
    stored = _stored(tensor) if is_concrete(tensor.shape) and tensor.meta.size <= MAX_RANK else None
    return sizes_of(tensor) if stored is None else stored.ravel().tolist()


def fixed(*choices: Operand | Sequence[Operand] | Sequence[int] | None) -> list[int]:
    """As `sizes_of`, for axes and steps, which cannot be symbolic."""
    values = sizes_of(*choices)
    if not is_concrete(tuple(values)):
        raise UnimplementedError("an axis, step or count that depends on the size of a feed is not supported")
    return values
