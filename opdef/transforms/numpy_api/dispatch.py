"""Decides what a NumPy call on operands does: build ops, or run NumPy on the values of eager tensors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core import trees
from opdef.core.call import builder_of
from opdef.core.dims import Dim
from opdef.core.dtypes import HALF, as_dtype, is_differentiable, kind_rank
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError, UnimplementedError
from opdef.core.node import active_builder, building, current_origin, imposed_origin
from opdef.core.operand import Operand
from opdef.core.origin import user_frame
from opdef.eager.tensor import EAGER, Tensor
from opdef.transforms.numpy_api.arguments import as_operand, as_operand_or_number, symbols_in
from opdef.transforms.numpy_api.table import Function, by_name, name_of, prepared, servers
from opdef.transforms.numpy_api.writing import writable

# `array + operand` reaches us as `np.add(array, operand)`.
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
_TAKE_LIKE = {np.array, np.asarray, np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange, np.tri}
_GIVE_PYTHON_BOOLS = (np.allclose, np.array_equal)


def on_ufunc(caller: Operand | Dim, ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if method == "__call__" and not kwargs and ufunc in _REFLECTED and isinstance(args[0], np.ndarray | np.generic):
        if isinstance(caller, Operand):
            return getattr(caller, _REFLECTED[ufunc])(args[0])
        if ufunc in (np.equal, np.not_equal):
            return np.full(args[0].shape, ufunc is np.not_equal)[()]
        if _REFLECTED[ufunc].startswith("__r") and hasattr(caller, _REFLECTED[ufunc]):
            return getattr(caller, _REFLECTED[ufunc])(args[0])
    return on_function(caller, ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)


def on_dim(dim: Dim, operator: str, other: Any) -> Any:
    """Arithmetic that gives no dim. Beside a Python number it gives one, which has no dtype of its own."""
    if active_builder() is None:
        raise PreconditionNotMetError(
            f"arithmetic on dim {dim} and {other!r} builds ops: do it inside a program_guard, or use ops on a variable"
        )
    value = ops.dim_value(dim)
    if isinstance(other, np.ndarray | np.generic):
        return getattr(value if other.dtype.kind in "iub" else value.astype(other.dtype), operator)(other)
    value = value.astype(float)
    value.is_weak = True
    return getattr(value, operator)(other)


def on_function(caller: Operand | Dim, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`caller` is among the arguments, or else it was given as `like`."""
    found = list(symbols_in([*args, *kwargs.values()]))
    tensors = [value for value in [caller, *found] if isinstance(value, Tensor)]
    if function in _TAKE_LIKE or len(tensors) <= len(found):
        return build(function, args, kwargs, caller)
    if _writes_to_tensor(function, args, kwargs):
        return build(function, args, kwargs)
    if function in _GIVE_PYTHON_BOOLS or not any(tensor.requires_grad for tensor in tensors):
        return _on_values(function, args, kwargs)
    try:
        leaves, structure = trees.flatten(build(function, args, kwargs))
    except (UnimplementedError, InvalidArgumentError) as error:
        reason = error.message
    else:
        # Positions and masks carry no gradient, and are of more use as arrays.
        plain = [np.array(x)[()] if isinstance(x, Tensor) and not is_differentiable(x.dtype) else x for x in leaves]
        return trees.unflatten(structure, plain)
    result = _on_values(function, args, kwargs)
    if any(map(_is_floating, trees.flatten(args[:1] if result is None else result)[0])):
        message = f"{name_of(function)} ran in NumPy, so no gradient passes through its result: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=user_frame()[1])
    return result


def _writes_to_tensor(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    in_place = function.__name__ in ("at", "copyto", "fill_diagonal", "put", "put_along_axis", "putmask")
    return next(symbols_in([kwargs.get("out"), *args[:in_place]]), None) is not None


def _on_values(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    leaves, structure = trees.flatten((tuple(args), dict(kwargs)))
    args, kwargs = trees.unflatten(structure, [x.numpy() if isinstance(x, Tensor) else x for x in leaves])
    # Dispatching again would never end for tensors in a container that is no tuple or list.
    return getattr(function, "_implementation", function)(*args, **kwargs)


def _is_floating(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "fc" or value.dtype in HALF
    return isinstance(value, float | complex)


def build(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], like: object = None) -> Any:
    """The ops of a NumPy call. Its arrays become constants beside its operands."""
    try:
        builder = builder_of([like, *symbols_in([*args, *kwargs.values()])])
        with building(None if builder is EAGER else builder, imposed_origin()):
            kwargs = {name: value for name, value in kwargs.items() if value is not np._NoValue}
            if isinstance(function, np.ufunc):
                return _build_ufunc(function, args, **kwargs)
            if function.__name__ == "outer" and isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
                a, b = map(as_operand, args)
                return _build_ufunc(ufunc, [a[(..., *[None] * b.ndim)], b], **kwargs)
            return _build_function(function, args, kwargs)
    except OpdefError as error:
        raise error.at(name_of(function), current_origin()) from error.__cause__


def _build_ufunc(
    ufunc: np.ufunc, args: Sequence[Any], *, out: Any = None, where: Any = True, dtype: Any = None, **kwargs: Any
) -> Any:
    if dtype is not None and as_dtype(dtype).kind != "b":
        args = [_same_kind(as_operand(value), as_dtype(dtype)) for value in args]
    result = _build_function(ufunc, args, kwargs)
    if where is not True and out is not None:
        result = ops.where(as_operand(where), result, as_operand_or_number(_target(out)))
    return _written(result, out)


def _build_function(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    refusal: OpdefError = UnimplementedError(
        "opdef does not have this function. Write it with other functions, or declare an op with numpy=..."
    )
    for server in servers(function):
        positional, named = by_name(server, function, args)
        named.update(kwargs)
        out = named.pop("out", None)
        try:
            call = prepared(server, function, positional, named)
        except (UnimplementedError, InvalidArgumentError) as error:
            refusal = error
        else:
            return _written(call(), out)
    raise refusal


def _same_kind(value: Operand, dtype: np.dtype[Any]) -> Operand:
    if kind_rank(value.dtype) > kind_rank(dtype):
        raise InvalidArgumentError(f"{value.dtype} values do not fit {dtype}")
    return value.astype(dtype)


def _target(out: Any) -> Operand:
    (target, *others) = out if isinstance(out, tuple) else (out,)
    if others:
        raise UnimplementedError("out is supported only for one result")
    return writable(target)


def _written(result: Any, out: Any) -> Any:
    if out is None:
        return result
    target = _target(out)
    target[...] = _same_kind(result, target.dtype)
    return target
