"""`opdef.vmap`: a function of one entry as a function of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef import ops
from opdef.core import trees
from opdef.core.batching import Mapped
from opdef.core.call import builder_of, known_zeros
from opdef.core.dims import DimLike
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.literals import to_array
from opdef.core.meta import TensorMeta, unify_dims
from opdef.core.node import current_origin
from opdef.core.operand import Operand
from opdef.ops.control.scan import UnstackableError
from opdef.transforms.batching import Batcher, moved
from opdef.transforms.function import Function


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` for every entry along a dim of its arguments, as ops on the whole batch.

    Args:
        f: Written for one entry. Its arguments and results may nest in tuples, lists and dicts.
        in_axes: The dim that holds the batch, or None for an argument that all entries share. Give one for all
            positional arguments, or a tuple with one for each, which may nest as far as the argument does.
            Keyword arguments are mapped along their first dim.
        out_axes: Where each result gets the batch, in the same way. None is for a result that all entries share.
    """
    if not callable(f):
        raise _refusal(f"f must be a function, not {type(f).__name__}")
    if isinstance(in_axes, dict):
        raise _refusal("in_axes is an integer, None, or a tuple with an entry for each positional argument")
    for name, given in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in trees.flatten(given)[0]:
            if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
                raise _refusal(f"{name} is made of integers and None, not {axis!r}")
    positional = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        by_position, by_name = trees.flatten(args)[1], trees.flatten(kwargs)[1]
        names = [*trees.paths(by_position, "args"), *trees.paths(by_name, "kwargs")]
        axes = [*_for_each_leaf(positional, by_position, "in_axes", "args"), *_for_each_leaf(0, by_name, "", "")]
        traced = (at for at, leaf in enumerate(leaves) if axes[at] is not None or _is_tensor(leaf))
        tensors = {at: _as_tensor(leaves[at], names[at]) for at in traced}
        mapped = (at for at in tensors if axes[at] is not None)
        places = {at: _position(axes[at], tensors[at].ndim, "in_axes", names[at]) for at in mapped}
        size = _batch_size({names[at]: tensors[at].shape[axis] for at, axis in places.items()})
        returned: list[trees.Structure] = []

        def on_one_entry(*entries: Operand) -> list[Any]:
            given = dict(zip(tensors, entries, strict=True))
            args, kwargs = trees.unflatten(structure, [given.get(at, leaf) for at, leaf in enumerate(leaves)])
            results, shape = trees.flatten(f(*args, **kwargs))
            returned.append(shape)
            return results

        def on_the_batch(*operands: Operand) -> Any:
            batch = Batcher(size)
            inputs = (
                Mapped(_with_size(moved(x, places[at], 0), size), True) if at in places else Mapped(x, False)
                for at, x in zip(tensors, operands, strict=True)
            )
            try:
                results = batch.map(on_one_entry, *inputs)
            except UnstackableError:
                if not returned:  # A scan in `f` was refused while `f` was traced.
                    raise
                raise _refusal("a result's size depends on values, so the entries cannot be stacked") from None
            wanted = _for_each_leaf(out_axes, returned[0], "out_axes", "result")
            laid_out = map(functools.partial(_laid_out, batch), results, wanted, trees.paths(returned[0], "result"))
            return trees.unflatten(returned[0], laid_out)

        # Traced anew at each call, as `f` may read values that have changed since.
        return Function(on_the_batch)(*tensors.values())

    return batched


def _refusal(message: str) -> OpdefError:
    return InvalidArgumentError(message).at("vmap", current_origin())


def _for_each_leaf(axes: Any, structure: trees.Structure, role: str, name: str) -> list[int | None]:
    """`axes` has the outer levels of `structure`, and each of its leaves serves all that lies below."""
    if axes is None or (given := trees.flatten(axes)[1]) is None:
        return [None if axes is None else int(axes)] * len(trees.paths(structure, name))
    kind, keys, children = structure or (None, (), ())
    # A plain tuple or list of axes also serves the other, and a named tuple.
    is_alike = kind is not None and issubclass(kind, dict) == issubclass(given[0], dict)
    if not is_alike or set(keys) != set(given[1]) or len(children) != len(given[2]):
        found = f"a {kind.__name__} of {list(keys) or len(children)}" if kind else "one value"
        raise _refusal(f"{role} has {axes!r} for {name}, which is {found}")
    steps = keys or range(len(children))
    parts = (_for_each_leaf(axes[at], child, role, f"{name}.{at}") for at, child in zip(steps, children, strict=True))
    return [axis for part in parts for axis in part]


def _is_tensor(leaf: object) -> bool:
    return hasattr(leaf, "__array__") and not isinstance(leaf, type)


def _as_tensor(leaf: Any, name: str) -> Any:
    if not _is_tensor(leaf):
        raise _refusal(
            f"{name} is of type {type(leaf).__name__}, which has no dim to map along; "
            "pass an array, or give it None in in_axes"
        )
    return leaf if isinstance(leaf, Operand | np.ndarray) else to_array(leaf, name)


def _position(axis: int | None, ndim: int, role: str, name: str) -> int:
    if axis is None or not -ndim <= axis < ndim:
        raise _refusal(f"{role} has {axis} for {name}, which is out of range for {ndim} dims")
    return axis % ndim


def _batch_size(sizes: dict[str, DimLike]) -> DimLike:
    if not sizes:
        raise _refusal("no argument is mapped, so the batch has no size; in_axes needs an integer for at least one")
    size: DimLike | None = next(iter(sizes.values()))
    for other in sizes.values():
        size = None if size is None else unify_dims(size, other)
    if size is None:
        raise _refusal(f"the mapped dims differ in size: {', '.join(f'{name} has {n}' for name, n in sizes.items())}")
    return size


def _with_size(x: Operand, size: DimLike) -> Operand:
    """Two symbolic sizes are compared when they are fed. Otherwise a batch of 1 would broadcast against the other."""
    if x.shape[0] == size:
        return x
    meta = TensorMeta((size, *x.shape[1:]), x.dtype)
    return ops.reshape(ops.match_shape(x, known_zeros(builder_of([x]), meta)), meta.shape)


def _laid_out(batch: Batcher, result: Mapped, axis: int | None, name: str) -> Operand:
    if axis is not None:
        return moved(batch.full(result), 0, _position(axis, result.meta.ndim + 1, "out_axes", name))
    if result.is_batched:
        raise _refusal(f"out_axes has None for {name}, but that depends on a mapped argument")
    return result.value
