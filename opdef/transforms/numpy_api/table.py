"""What serves each of NumPy's functions: the ops that name it, and then the function that is composed for it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from opdef.core import registry
from opdef.core.call import bind, call_op
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.functions import signature_of
from opdef.core.numpy_hooks import resolved
from opdef.core.operand import Operand
from opdef.core.plugins import load_plugins
from opdef.core.schema import OpSchema
from opdef.transforms.numpy_api.arguments import as_operand, as_operand_or_number, in_loop_dtypes, inexact, promoted

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

# They choose an algorithm or a memory layout, and change no value.
_HINTS = {"kind", "stable", "subok", "overwrite_input", "optimize", "casting", "order"}
_CONVERSIONS: dict[str, Function] = {
    "Operand": as_operand,
    "OperandLike": as_operand_or_number,
    "Sequence[Operand]": lambda values: [as_operand(value) for value in values],
    "Sequence[OperandLike]": lambda values: [as_operand_or_number(value) for value in values],
}
_composed: dict[Function | str, Function] = {}


def serves(*functions: Function | str) -> Callable[[F], F]:
    """Register a composition, with NumPy's names for the parameters that it supports.

    An argument annotated `Operand` arrives as one, and `OperandLike` as one or as a Python number. The inputs of a
    ufunc have the dtypes of NumPy's loop.
    """

    def register(composition: F) -> F:
        _composed.update(dict.fromkeys(functions, composition))
        registry.note_change()
        return composition

    return register


def servers(function: Function) -> list[OpSchema | Function]:
    """A user's op comes first."""
    load_plugins()
    return _table(registry.generation, len(sys.modules)).get(function, [])


def served_functions() -> list[Function]:
    load_plugins()
    return list(_table(registry.generation, len(sys.modules)))


@functools.lru_cache(maxsize=1)
def _table(*state: int) -> dict[Function, list[OpSchema | Function]]:
    """Naming a function of SciPy does not import it: the table is made again once something has."""
    schemas = dict.fromkeys([*registry.all_ops(), *(registry.get_op(op.type) for op in registry.all_ops())])
    ordered = sorted(schemas, key=lambda schema: schema.is_builtin)
    table: dict[Function, list[OpSchema | Function]] = {}
    named: list[tuple[Function | str, OpSchema | Function]] = [(name, op) for op in ordered for name in op.numpy]
    for name, server in [*named, *_composed.items()]:
        if not isinstance(name, str) or name.rpartition(".")[0] in sys.modules:
            table.setdefault(resolved(name), []).append(server)
    return table


def name_of(function: Function) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else function.__name__


def prepared(
    server: OpSchema | Function, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Callable[[], Any]:
    """The call, ready to be built. It raises if the server does not take these arguments."""
    signature = _signature(server)
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    named = {
        name: value
        for name, value in kwargs.items()
        if takes_any
        or name in signature.parameters
        or not (_is_hint(function, name) or _is_default(function, name, value))
    }
    for name in () if takes_any else named.keys() - signature.parameters.keys():
        raise UnimplementedError(f"the argument {name} is not supported")
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise InvalidArgumentError(str(error)) from None
    if not isinstance(server, OpSchema):
        return functools.partial(_call_composition, server, function, bound)
    inputs, attrs = bind(server, (), bound.arguments)
    server.parse_attrs(attrs)
    return functools.partial(_call_op, server, function, inputs, attrs)


def by_name(
    server: OpSchema | Function, function: Function, args: Sequence[Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Arguments go by position as far as the server takes them so. The rest get their names from NumPy."""
    kinds = [parameter.kind for parameter in _signature(server).parameters.values()]
    names = list(_numpy_parameters(function))
    if inspect.Parameter.VAR_POSITIONAL in kinds or len(args) > len(names):
        return args, {}
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    return args[:count], dict(zip(names[count:], args[count:], strict=False))


@functools.cache
def _signature(server: OpSchema | Function) -> inspect.Signature:
    return signature_of(server) if isinstance(server, OpSchema) else inspect.signature(server)


@functools.cache
def _numpy_parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Before NumPy 2.4, what is written in C has no signature.
        return {}


def _is_hint(function: Function, name: str) -> bool:
    """`order` is a hint to `copy`, but `reshape` has a server that reads it."""
    return name in _HINTS and not any(name in _signature(server).parameters for server in servers(function))


def _is_default(function: Function, name: str, value: Any) -> bool:
    default = getattr(_numpy_parameters(function).get(name), "default", None)
    is_same = value is default or (isinstance(value, str | int) and value == default)
    return is_same or (name == "where" and value is True) or (name == "device" and value == "cpu")


def _call_composition(composition: Function, function: Function, bound: inspect.BoundArguments) -> Any:
    if isinstance(function, np.ufunc):
        return composition(*in_loop_dtypes(function, [*map(as_operand_or_number, bound.args)]), **bound.kwargs)
    for name, value in bound.arguments.items():
        parameter = bound.signature.parameters[name]
        convert = _CONVERSIONS.get(str(parameter.annotation).removesuffix(" | None"))
        if convert and not (value is None and parameter.default is None):
            is_many = parameter.kind == parameter.VAR_POSITIONAL
            bound.arguments[name] = tuple(map(convert, value)) if is_many else convert(value)
    return composition(*bound.args, **bound.kwargs)


def _call_op(schema: OpSchema, function: Function, given: Sequence[Sequence[Any]], attrs: dict[str, Any]) -> Any:
    """NumPy converts what a strict op refuses: mixed dtypes, and integers in place of floats."""
    inputs = [[as_operand_or_number(value) for value in group] for group in given]
    if isinstance(function, np.ufunc):
        if not (schema.traits.promote and getattr(np, function.__name__, None) is function):
            inputs = [[value] for value in in_loop_dtypes(function, [value for (value,) in inputs])]
    elif not schema.traits.promote:
        for group in schema.dtype_groups:
            values = [as_operand(value) for index in group for value in inputs[index]]
            accepted = schema.inputs[group[0]].dtypes
            fitted = iter(promoted(*(_accepted(value, accepted) for value in values)))
            for index in group:
                inputs[index] = [next(fitted) for _ in inputs[index]]
    return call_op(schema, *schema.pack_inputs(tuple(map(tuple, inputs))), **attrs)


def _accepted(value: Operand, dtypes: Sequence[np.dtype[Any]]) -> Operand:
    return inexact(value) if value.dtype not in dtypes and np.dtype(float) in dtypes else value
