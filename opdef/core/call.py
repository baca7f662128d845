"""Calling an op: from Python arguments to a checked node in the right builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.core import operand
from opdef.core.dims import Dim
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError, suggestion
from opdef.core.inference import infer, promoted_dtype
from opdef.core.late_dims import late_names
from opdef.core.literals import Literal, resolve_literals
from opdef.core.meta import UNKNOWN, TensorMeta, unify_shapes
from opdef.core.node import Builder, active_builder, building, current_origin, default_builder
from opdef.core.plain_functions import plain_functions
from opdef.core.registry import get_op
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Slots


def call_named(op_type: str, /, *args: Any, **kwargs: Any) -> Any:
    return call_op(get_op(op_type), *args, **kwargs)


def call_op(schema: OpSchema, /, *args: Any, **kwargs: Any) -> Any:
    try:
        given, attrs = bind(schema, args, kwargs)
        attrs = schema.parse_attrs(attrs) if schema.attrs else attrs
        for _, body in schema.bodies:
            given = body.fill(schema, given, attrs)
        results = apply_op(schema, given, attrs, as_written=True)
    except OpdefError as error:
        raise error.at(schema.type, current_origin()) from error.__cause__
    if len(results) == 1:
        return results[0][0] if schema.has_one_result else schema.outputs[0].pack(results[0])
    return schema.result_type(*(slot.pack(group) for slot, group in zip(schema.outputs, results, strict=True)))


def apply_op(
    schema: OpSchema, given: Slots[Any], attrs: dict[str, Any], as_written: bool = False
) -> Slots[operand.Operand]:
    """Check a call whose attrs are parsed already, and hand it to its builder.

    Only in a call `as_written` is a weak operand cast as a Python number would be. A node has its casts already.
    """
    builder = active_builder()
    has_literals = has_zeros = has_foreign = False
    for group in given:
        for value in group:
            if not isinstance(value, operand.Operand):
                has_literals = True
                continue
            has_zeros |= value.known_zero
            has_literals |= as_written and value.is_weak
            if value.builder is not builder:
                has_foreign |= builder is not None
                builder = builder or value.builder
    builder = builder_of(sum(given, ())) if has_foreign else builder or default_builder()
    if has_foreign:
        given = tuple(
            tuple(builder.adopt(x) if isinstance(x, operand.Operand) else x for x in group) for group in given
        )
    if has_literals:
        given = resolve_literals(schema, given, operand.Operand)
    metas = infer(schema, given, attrs)
    if has_literals:
        given = tuple([tuple([_realize(builder, value) for value in group]) for group in given])
    if schema.has_sizes_from_values and late_names(metas):
        return builder.emit_late(schema, given, attrs, metas)
    if has_zeros and (shortcut := _without_zeros(builder, schema, given, metas)) is not None:
        return shortcut
    return builder.emit(schema, given, attrs, metas)


def builder_of(values: Sequence[Any]) -> Builder:
    """The builder that `values` share with each other and with the enclosing `program_guard`."""
    builder, first = active_builder(), None
    if builder and builder.captures:
        return builder
    for value in values:
        if isinstance(value, operand.Operand):
            if builder is not None and value.builder is not builder:
                raise _mixed(value, builder, first)
            builder, first = value.builder, value
    return builder or default_builder()


def _mixed(value: operand.Operand, builder: Builder, other: operand.Operand | None) -> InvalidArgumentError:
    """`other` is an operand of `builder`, or None if `builder` is the active one."""
    if type(value.builder) is type(builder):
        owner = "the enclosing program_guard" if other is None else repr(other.name)
        return InvalidArgumentError(f"{value.name!r} belongs to another program than {owner}")
    subject = "what is being built here" if other is None else repr(other.name)
    advice = (other is None and builder.mixing_advice) or value.builder.mixing_advice or builder.mixing_advice
    return InvalidArgumentError(
        f"{value.name!r} is {value.builder.operand_kind}, but {subject} is {builder.operand_kind}"
        + (f"; {advice}" if advice else "")
    )


def is_operand_like(value: object) -> bool:
    return isinstance(value, operand.Operand | Dim | int | float | complex | list | tuple | np.ndarray | np.generic)


def known_zeros(builder: Builder, meta: TensorMeta) -> operand.Operand:
    """Zeros that linear ops pass on without computing, and that stay zero times infinity."""
    schema = get_op("zero_gradient")
    return builder.emit(schema, (), {"shape": meta.shape, "dtype": meta.dtype}, ((meta,),))[0][0]


def promoted(schema: OpSchema, operands: Slots[operand.Operand]) -> Slots[operand.Operand]:
    """The operands cast to the dtype in which a promoting op computes."""
    dtype = promoted_dtype(schema, operands)
    if dtype is None or {value.meta.dtype for group in operands for value in group} == {dtype}:
        return operands
    return tuple(
        tuple([value.astype(dtype) for value in group]) if index in schema.promoted_inputs else group
        for index, group in enumerate(operands)
    )


def expand_composite(
    builder: Builder,
    schema: OpSchema,
    operands: Slots[operand.Operand],
    attrs: Mapping[str, Any],
    metas: Slots[TensorMeta],
) -> Slots[operand.Operand]:
    """Run the op's composite on promoted operands, and check its results against `metas`."""
    assert schema.composite is not None
    with building(builder, current_origin()):
        results = schema.unpack_outputs(schema.composite(*schema.pack_inputs(operands), **attrs), "the composite")
    for slot, group, inferred in zip(schema.outputs, results, metas, strict=True):
        found = [getattr(value, "meta", type(value).__name__) for value in group]
        if inferred and not (len(found) == len(inferred) and all(map(_fits, found, inferred))):
            raise PreconditionNotMetError(
                f"the composite returned {', '.join(map(str, found)) or None} for {slot.name}, "
                f"but {', '.join(map(str, inferred))} was inferred"
            )
    return tuple(group if inferred else () for group, inferred in zip(results, metas, strict=True))


def _fits(found: object, inferred: TensorMeta) -> bool:
    return (
        isinstance(found, TensorMeta)
        and found.dtype == inferred.dtype
        and unify_shapes(found.shape, inferred.shape) is not None
    )


def bind(schema: OpSchema, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Slots[Any], dict[str, Any]]:
    count = len(schema.inputs)
    if len(args) == count and not schema.has_variadic_input and kwargs.keys() <= schema.attrs.keys():
        given = tuple([() if value is None else (value,) for value in args])
        return given, _as_attrs(schema, dict(kwargs)) if kwargs else {}
    inputs = dict(enumerate(args[:count]))
    attrs: dict[str, Any] = {}
    if len(args) > count:
        by_position = schema.positional_attrs
        if len(args) > count + len(by_position):
            names = ", ".join([slot.arg for slot in schema.inputs] + by_position)
            raise InvalidArgumentError(f"it takes ({names}) by position, but {len(args)} arguments were given")
        attrs.update(zip(by_position, args[count:], strict=False))
    for name, value in kwargs.items():
        index = schema.input_arguments.get(name)
        if name in attrs or index in inputs:
            raise InvalidArgumentError(f"{name} was given twice")
        if name in schema.attrs:
            attrs[name] = value
        elif index is not None:
            inputs[index] = value
        else:
            known = [*schema.attrs, *(slot.arg for slot in schema.inputs)]
            raise InvalidArgumentError(f"there is no attr or input {name!r}{suggestion(name, known)}")
    attrs = _as_attrs(schema, attrs)
    return tuple([_values_of(slot, inputs.get(index)) for index, slot in enumerate(schema.inputs)]), attrs


def _as_attrs(schema: OpSchema, attrs: dict[str, Any]) -> dict[str, Any]:
    for name, value in attrs.items():
        if schema.attrs[name].takes_sizes:
            value = attrs[name] = _with_computed_sizes(value)
        if isinstance(value, operand.Operand):
            raise InvalidArgumentError(f"attr {name} takes a plain value, not the tensor {value.name!r}")
    return attrs


def _with_computed_sizes(value: Any) -> Any:
    """An attr's value with dims in place of integer tensors."""
    if type(value) in (tuple, list):
        return type(value)([item if type(item) is int else _with_computed_sizes(item) for item in value])
    if isinstance(value, operand.Operand) and value.dtype.kind in "iu" and value.ndim < 2:
        return plain_functions["shape_from" if value.ndim else "size_from"](value)
    return value


def _values_of(slot: Input, value: Any) -> tuple[Any, ...]:
    if slot.is_body:
        return () if value is None else (value,)
    if slot.variadic and not isinstance(value, list | tuple | None):
        raise InvalidArgumentError(f"input {slot.name} takes a list of tensors, not {type(value).__name__}")
    return slot.unpack(value)


def _realize(builder: Builder, value: Literal | operand.Operand) -> operand.Operand:
    if not isinstance(value, Literal):
        return value
    if isinstance(value.value, operand.Operand):
        if value.value.meta == value.meta:
            return value.value
        return builder.emit(get_op("cast"), ((value.value,),), {"dtype": value.meta.dtype}, ((value.meta,),))[0][0]
    if isinstance(value.value, Dim):
        attrs = {"dim": value.value, "dtype": value.meta.dtype}
        return builder.emit(get_op("dim_value"), (), attrs, ((value.meta,),))[0][0]
    return builder.constant(value.value)


def _without_zeros(
    builder: Builder, schema: OpSchema, operands: Slots[operand.Operand], metas: Slots[TensorMeta]
) -> Slots[operand.Operand] | None:
    """The results of a call that known zeros decide without running the op."""
    if any(UNKNOWN in meta.shape for slot in metas for meta in slot):
        return None
    for group in schema.linear_groups:
        if all(value.known_zero for index in group for value in operands[index]):
            return tuple(tuple(known_zeros(builder, meta) for meta in slot) for slot in metas)
    for index in map(schema.input_index, schema.traits.skips_zero):
        (other,) = operands[1 - index]
        if operands[index][0].known_zero and metas == ((other.meta,),):
            return ((other,),)
    return None
