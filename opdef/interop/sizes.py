"""Folds a graph's shape arithmetic into dims, by evaluating small tensors symbolically."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.attr_types import dim_names
from opdef.core.call import apply_op
from opdef.core.devices import HOST
from opdef.core.dims import Dim, DimLike, bounds, max_dim, min_dim, product, provably_differ
from opdef.core.dtypes import BOOL, INTEGER
from opdef.core.errors import UnimplementedError
from opdef.core.limits import MAX_RANK
from opdef.core.meta import is_concrete
from opdef.core.node import Node, ancestors, building, default_builder
from opdef.core.operand import Operand
from opdef.core.registry import table_key
from opdef.core.tracing import Tracer
from opdef.graph.variable import Variable
from opdef.ops.shape.index import array_index


def _each(function: Callable[..., Any], takes_unknown: bool = False) -> Callable[..., Any]:
    def on_elements(*elements: Any) -> Any:
        return function(*elements) if takes_unknown or None not in elements else None

    return lambda _, *arrays, **__: np.frompyfunc(on_elements, len(arrays), 1)(*arrays)


def _equal(a: DimLike, b: DimLike) -> bool | None:
    return True if a == b else False if provably_differ(a, b) else None


def _less(a: DimLike, b: DimLike) -> bool | None:
    low, high = bounds(b - a)
    return True if low > 0 else False if high <= 0 else None


def _both(a: bool | None, b: bool | None) -> bool | None:
    return False if False in (a, b) else a and b


def _either(a: bool | None, b: bool | None) -> bool | None:
    return True if True in (a, b) else None if None in (a, b) else False


def _cast(result: Any, x: NDArray[Any], dtype: Any) -> Any:
    return _ON_DIMS["not_equal"](result, x, 0) if dtype in BOOL else _each(lambda size: size + 0)(result, x)


def _take(_: Any, x: NDArray[Any], indices: NDArray[Any], axis: int | None) -> Any:
    size = x.size if axis is None else x.shape[axis]
    are_known = all(isinstance(index, int) and -size <= index < size for index in indices.flat)
    return np.take(x, indices.astype(int), axis) if are_known else None


# What each native op does to arrays of dims, in which None is an unknown element. It takes the result's shape, then
# the op's inputs and attrs.
_ON_DIMS: dict[str, Callable[..., Any]] = {
    "dim_value": lambda _, dim, dtype: None if dtype in BOOL else dim,
    "full": lambda _, shape, fill_value, dtype: None if dtype in BOOL else fill_value,
    "stack": lambda _, parts, axis: np.stack(parts, axis),
    "concat": lambda _, parts, axis: np.concatenate(parts, axis),
    "slice": lambda _, x, index: None if dim_names(index) else x[array_index(index, x.shape)],
    "take": _take,
    "broadcast_to": lambda _, x, shape: x,
    "prod": lambda result, x, **_: product(x.flat) if product(result) == 1 and None not in x.flat else None,
    "cast": _cast,
    **dict.fromkeys(
        ["reshape", "squeeze", "expand_dims", "match_shape", "stop_gradient"],
        lambda result, x, *_, **__: x.reshape(result),
    ),
    "add": _each(operator.add),
    "subtract": _each(operator.sub),
    "multiply": _each(operator.mul),
    "negative": _each(operator.neg),
    "floor_divide": _each(lambda a, b: None if b == 0 else a // b),
    "remainder": _each(lambda a, b: None if b == 0 else a % b),
    "minimum": _each(min_dim),
    "maximum": _each(max_dim),
    "equal": _each(_equal),
    "not_equal": _each(lambda a, b: None if (same := _equal(a, b)) is None else not same),
    "less": _each(_less),
    "greater": _each(lambda a, b: _less(b, a)),
    "less_equal": _each(lambda a, b: _less(a, b + 1)),
    "greater_equal": _each(lambda a, b: _less(b, a + 1)),
    "logical_not": _each(operator.not_),
    "logical_and": _each(_both, takes_unknown=True),
    "logical_or": _each(_either, takes_unknown=True),
    "where": _each(lambda test, a, b: None if test is None else a if test else b, takes_unknown=True),
}


_known: ContextVar[dict[Operand, NDArray[Any]]] = ContextVar("opdef_known_sizes")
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


def is_small(value: Operand) -> bool:
    """Whether it could list a few numbers for each dim of a tensor."""
    return is_concrete(value.shape) and value.meta.size <= MAX_RANK


def holds_sizes(value: Operand) -> bool:
    return value.dtype in INTEGER and is_small(value)


def _stored(value: Operand) -> NDArray[Any] | None:
    value = _outside(value)
    if not isinstance(value, Variable):
        return value.constant_value
    return value.stored.on(HOST) if value.stored and value.name not in _changing.get() else None


def _outside(value: Operand) -> Operand:
    """What an input of a body stands for, if it was captured."""
    while value.producer is None and isinstance(value.builder, Tracer):
        outer = next((outer for outer, inner in value.builder.captured.items() if inner is value), None)
        if outer is None:
            break
        value = outer
    return value


def partly_known(tensor: Operand) -> NDArray[Any]:
    """A small tensor as an array of numbers and dims, with None for an element that depends on a run's values."""
    known = _known.get({})

    def unknown_inputs(node: Node) -> list[Operand]:
        values = (_outside(value) for value in node.read_operands() if is_small(value))
        return [value for value in values if value not in known]

    def look_up(value: Operand) -> NDArray[Any]:
        # Training changes the weights that are floats.
        stored = _stored(value) if value.dtype in INTEGER else _outside(value).constant_value
        found = known.get(_outside(value)) if stored is None else stored.astype(object)
        return np.full(value.shape, None) if found is None else found

    for node in ancestors([] if tensor in known else [_outside(tensor)], unknown_inputs):
        results, found = node.all_results(), None
        if all(map(is_small, node.all_operands() + results)):
            found = _evaluate(node, tuple(tuple(map(look_up, group)) for group in node.operands))
        for at, result in enumerate(results):
            if is_small(result):
                known[result] = np.broadcast_to(np.array(found and found[at], object), result.shape)
    return look_up(tensor)


def _evaluate(node: Node, inputs: tuple[tuple[NDArray[Any], ...], ...]) -> list[Any] | None:
    """Dims are followed through the ops of the table. Plain numbers go through any op, by its kernel."""
    values = node.all_results() + node.all_operands()
    elements = (element for group in inputs for array in group for element in array.flat)
    if dim_names(tuple(node.attrs.values())) or any(one is None or isinstance(one, Dim) for one in elements):
        if table_key(node.schema) not in _ON_DIMS or any(value.dtype not in BOOL + INTEGER for value in values):
            return None
        return [_ON_DIMS[node.schema.type](values[0].shape, *node.schema.pack_inputs(inputs), **node.attrs)]
    if not node.is_pure or node.schema.bodies or node.schema.updating_outputs:
        return None
    with building(None), np.errstate(all="ignore"):
        operands = tuple(
            tuple(default_builder().constant(array.astype(old.dtype)) for array, old in zip(*pair, strict=True))
            for pair in zip(inputs, node.operands, strict=True)
        )
        results = apply_op(node.schema, operands, dict(node.attrs))
        return [value.numpy().astype(object) for group in results for value in group]


def known_values(tensor: Operand) -> NDArray[Any] | None:
    """The tensor as an array of numbers and dims, unless it depends on the values of a feed."""
    values = partly_known(tensor) if is_small(tensor) else None
    return None if values is None or None in values.flat else values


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


def stored_numbers(tensor: Operand) -> list[Any] | None:
    """The elements of a small constant or weight."""
    stored = _stored(tensor) if is_small(tensor) else None
    return None if stored is None else stored.ravel().tolist()


def fixed_numbers(tensor: Operand) -> list[Any]:
    """As `sizes_of`, but a weight of floats counts as fixed too."""
    stored = stored_numbers(tensor)
    return sizes_of(tensor) if stored is None else stored


def fixed(*choices: Operand | Sequence[Operand] | Sequence[int] | None) -> list[int]:
    """As `sizes_of`, for axes and steps, which cannot be symbolic."""
    values = sizes_of(*choices)
    if not is_concrete(tuple(values)):
        raise UnimplementedError("an axis, step or count that depends on the size of a feed is not supported")
    return values
