"""InferShape: checks a call's inputs against the schema and works out its outputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Protocol

from opdef.core import attr_types, limits
from opdef.core.dims import Dim, DimLike, is_symbol, symbol
from opdef.core.dtypes import NAMES, DType, as_dtype, format_dtypes
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.late_dims import check_sizes_can_be_read, with_sizes, with_unknowns_late
from opdef.core.meta import UNKNOWN, Shape, TensorMeta, as_shape, format_shape, is_concrete
from opdef.core.patterns import LATE, Bindings
from opdef.core.schema import OpSchema
from opdef.core.slots import DTypeRule, Output, Slots


class Described(Protocol):
    @property
    def meta(self) -> TensorMeta: ...
    @property
    def name(self) -> str: ...


_LONG_NUMBER = re.compile(r"\b\d{20}")
_CACHE_SIZE = 4096
_accepted: dict[object, Slots[TensorMeta]] = {}
"""What `_by_declaration` gave. Most calls in a long program repeat an earlier one's op, shapes and dtypes."""


def infer(schema: OpSchema, inputs: Slots[Described], attrs: Mapping[str, Any]) -> Slots[TensorMeta]:
    """The shape and dtype of each output. Only what is provably wrong is refused."""
    parts: list[object] = [schema, schema.infer]
    for group in inputs:
        parts.append(len(group))
        for value in group:
            parts.append(value.meta)
    metas = _accepted.get(key := tuple(parts))
    if metas is None:
        if len(_accepted) >= _CACHE_SIZE:
            _accepted.clear()
        metas = _accepted[key] = _by_declaration(schema, inputs)
    for _, body in schema.bodies:
        body.check(schema, checked_inputs(schema, inputs), attrs)
    if schema.infer is None:
        return metas
    if schema.has_sizes_from_values:
        return _by_function_with_late_dims(schema, metas, attrs)
    return _by_function(schema, metas, attrs)


def _by_function_with_late_dims(
    schema: OpSchema, inputs: Slots[TensorMeta], attrs: Mapping[str, Any]
) -> Slots[TensorMeta]:
    """The function names a late dim as the slot does. A dim of the program that has that name is hidden from it."""
    names = {name for slot in schema.outputs for name in slot.from_values}
    hidden: dict[str, DimLike] = {name: symbol(f"{name}__") for name in names}
    outputs = _by_function(
        schema, with_sizes(inputs, hidden), {name: attr_types.with_sizes(x, hidden) for name, x in attrs.items()}
    )
    renamed: dict[str, DimLike] = {str(hidden[name]): symbol(name) for name in names}
    outputs = with_sizes(outputs, renamed | {name: symbol(LATE + name) for name in names})
    return check_sizes_can_be_read(with_unknowns_late(schema, outputs))


def _by_function(schema: OpSchema, inputs: Slots[TensorMeta], attrs: Mapping[str, Any]) -> Slots[TensorMeta]:
    assert schema.infer is not None
    result = schema.infer(*schema.pack_inputs(inputs), **attrs)
    if isinstance(result, TensorMeta) and (len(schema.outputs) > 1 or schema.outputs[0].variadic):
        raise InvalidArgumentError("the InferShape function returned one TensorMeta where several are declared")
    outputs = schema.unpack_outputs(result, "the InferShape function")
    return tuple([tuple(map(_checked, group)) for group in outputs])


def promoted_dtype(schema: OpSchema, inputs: Slots[Described]) -> DType | None:
    """The dtype to which `schema.promoted_inputs` are cast, if the op promotes."""
    if schema.traits.promote is None:
        return None
    return schema.traits.promote(*[value.meta.dtype for index in schema.promoted_inputs for value in inputs[index]])


def checked_inputs(schema: OpSchema, inputs: Slots[Described]) -> Slots[TensorMeta]:
    """The inputs as an InferShape function gets them."""
    _check_counts(schema, inputs)
    metas = _check_dtypes(schema, inputs)
    _match_patterns(schema, inputs)
    return metas


def _by_declaration(schema: OpSchema, inputs: Slots[Described]) -> Slots[TensorMeta]:
    """Check the inputs, and give the outputs, or the promoted inputs if an InferShape function takes over."""
    _check_counts(schema, inputs)
    metas = _check_dtypes(schema, inputs)
    bindings = _match_patterns(schema, inputs)
    if schema.infer is not None:
        return metas
    outputs = tuple([(_from_pattern(schema, slot, bindings, metas),) for slot in schema.outputs])
    return check_sizes_can_be_read(outputs) if schema.has_sizes_from_values else outputs


def _label(value: Described) -> str:
    return repr(value.name) if value.name else "the value given"


def _check_counts(schema: OpSchema, inputs: Slots[Described]) -> None:
    missing = [slot.name for slot, group in zip(schema.inputs, inputs, strict=True) if not group and not slot.optional]
    if missing:
        subject = f"input {missing[0]} is" if len(missing) == 1 else f"inputs {', '.join(missing)} are"
        raise InvalidArgumentError(f"{subject} required, but nothing was given")
    for slot, group in zip(schema.inputs, inputs, strict=True):
        if len(group) > 1 and not slot.variadic:
            raise InvalidArgumentError(f"input {slot.name} takes one variable, not {len(group)}")


def _check_dtypes(schema: OpSchema, inputs: Slots[Described]) -> Slots[TensorMeta]:
    """The inputs as the op sees them, after promotion."""
    for slot, group in zip(schema.inputs, inputs, strict=True):
        accepted, why = slot.dtypes, ""
        if slot.dtype:
            source = inputs[schema.input_index(slot.dtype.source_name)][0]
            accepted, why = (slot.dtype.derive(source.meta.dtype),), f" ({slot.dtype})"
        for value in group:
            if value.meta.dtype not in accepted:
                raise InvalidArgumentError(
                    f"{slot.name} must have {'one of the dtypes' if accepted[1:] else 'dtype'} "
                    f"{format_dtypes(accepted)}{why}, but {_label(value)} has dtype {NAMES[value.meta.dtype]}"
                )
    metas = [tuple([value.meta for value in group]) for group in inputs]
    common = promoted_dtype(schema, inputs)
    for indices in schema.dtype_groups:
        if common is not None and indices == schema.promoted_inputs:
            for index in indices:
                metas[index] = tuple([TensorMeta(meta.shape, common) for meta in metas[index]])
        elif (
            not schema.inputs[indices[0]].mixed_dtypes
            and len({meta.dtype for index in indices for meta in metas[index]}) > 1
        ):
            found = {
                f"{schema.inputs[index].name} ({_label(value)}) is {NAMES[value.meta.dtype]}": None
                for index in indices
                for value in inputs[index]
            }
            raise InvalidArgumentError(f"mixed dtypes: {' and '.join(found)}; convert one with ops.cast")
    return tuple(metas)


def _match_patterns(schema: OpSchema, inputs: Slots[Described]) -> Bindings:
    bindings = Bindings()
    for slot, group in zip(schema.inputs, inputs, strict=True):
        if slot.pattern is None:
            continue
        for value in group:
            try:
                bindings.match(slot.pattern, value.meta.shape)
            except InvalidArgumentError as reason:
                raise InvalidArgumentError(
                    f"{slot.name} must have shape {slot.pattern}, but {_label(value)} has shape "
                    f"{format_shape(value.meta.shape)} ({reason.message})"
                ) from None
    return bindings


def _from_pattern(schema: OpSchema, slot: Output, bindings: Bindings, inputs: Slots[TensorMeta]) -> TensorMeta:
    if slot.pattern is None or slot.variadic:
        lack = "is variadic" if slot.variadic else "has no shape pattern"
        raise UnimplementedError(f"output {slot.name} {lack}, so the op needs an @opdef.infer_shape function")
    if isinstance(slot.dtype, DTypeRule):
        dtype = slot.dtype.derive(inputs[schema.input_index(slot.dtype.source_name)][0].dtype)
    else:
        dtype = next(group for group in inputs if group)[0].dtype if slot.dtype is None else slot.dtype
    shape = bindings.shape_of(slot.pattern)
    if slot.pattern.core and any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise InvalidArgumentError(
            f"the inputs are too small: {slot.name} has shape {slot.pattern}, which would be {format_shape(shape)}"
        )
    return TensorMeta(_manageable(shape), dtype)


def _checked(meta: object) -> TensorMeta:
    if not isinstance(meta, TensorMeta):
        raise InvalidArgumentError(f"the InferShape function must return TensorMeta(shape, dtype), not {meta!r}")
    return TensorMeta(_manageable(meta.shape), as_dtype(meta.dtype))


def _manageable(shape: Any) -> Shape:
    """A dim that has grown large along a chain of ops gets a name of its own, so that no program is too deep."""
    if isinstance(shape, (tuple, list)) and not is_concrete(shape):
        shape = [UNKNOWN if isinstance(dim, Dim) and _is_unwieldy(dim) else dim for dim in shape]
    return as_shape(shape)


def _is_unwieldy(dim: Dim) -> bool:
    is_large = len(dim.text) > limits.MAX_DIM_LENGTH // 5 or dim.depth > limits.MAX_DIM_DEPTH // 2
    return not is_symbol(dim) and (is_large or bool(_LONG_NUMBER.search(dim.text)))
