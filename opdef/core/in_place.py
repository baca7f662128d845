"""In-place twins: an op that says `in_place=True` also has `ops.<type>_`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opdef.core.call import bind, call_op
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError
from opdef.core.functions import function_of, signature_of
from opdef.core.node import current_origin
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema


@functools.cache
def twin_of(schema: OpSchema) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Operand:
        try:
            return _call_in_place(schema, args, kwargs)
        except OpdefError as error:
            error.op_type = function.__name__
            raise error.at(None, current_origin()) from error.__cause__

    signature, target = signature_of(schema), schema.inputs[0].arg
    first, *others = signature.parameters.values()
    function.__name__ = function.__qualname__ = f"{schema.type}_"
    function.__module__ = function_of(schema).__module__
    function.__doc__ = f"Writes the result of `{schema.type}` into the eager tensor `{target}`, and returns `{target}`."
    parameters = [first.replace(annotation=signature.return_annotation), *others]
    function.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return function


def _call_in_place(schema: OpSchema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operand:
    given, attrs = bind(schema, args, kwargs)
    target = schema.pack_inputs(given)[0]
    if not isinstance(target, Operand):
        raise InvalidArgumentError(f"{schema.inputs[0].arg} must be an eager tensor, not {type(target).__name__}")
    if target._memory is None:
        raise PreconditionNotMetError(f"{target.name!r} is written only once; use ops.{schema.type}, which copies")
    if any(isinstance(value, Operand) and value.requires_grad for group in given for value in group):
        given = tuple(tuple(_apart_from(target, value) for value in group) for group in given)
    result = call_op(schema, *schema.pack_inputs(given), **attrs)
    if result.meta != target.meta:
        raise InvalidArgumentError(f"the result is {result.meta}, so it cannot replace {target.name!r}, {target.meta}")
    target[...] = result
    return target


def _apart_from(target: Operand, value: Any) -> Any:
    """The op's gradient may read its inputs, so those that the write would spoil are copied."""
    if not isinstance(value, Operand) or value._memory is not target._memory:
        return value
    copied = value.copy()
    copied._name = value.name
    return copied
