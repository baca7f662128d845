"""`opdef.gradients`: seeds the backward builder and, in a program, prunes and names what it adds."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.core.call import builder_of, call_named
from opdef.core.collector import collector_paused
from opdef.core.dtypes import is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.literals import to_array
from opdef.core.meta import unify_shapes
from opdef.core.node import Builder, ancestors, building, current_origin
from opdef.core.operand import Operand, OperandLike
from opdef.core.tracing import apart
from opdef.grad.backward import backpropagate
from opdef.graph.builder import Edit, ProgramBuilder


def gradients(
    targets: Operand | Sequence[Operand],
    inputs: Operand | Sequence[Operand],
    target_gradients: OperandLike | Sequence[OperandLike | None] | None = None,
) -> list[Operand]:
    """The gradient of the sum of `targets` with respect to each of `inputs`.

    The results are ordinary variables or eager tensors named `<input>@GRAD`, and can be differentiated again. An input
    that the targets do not depend on gets zeros. Complex gradients are dL/dRe + i dL/dIm.
    It may be called inside a traced function, a composite or a gradient rule, whose inputs then count as independent.

    Args:
        target_gradients: The gradient that arrives on each target, in its shape; by default, ones.
    """
    origin = current_origin()
    try:
        target_list, input_list = _operands(targets, "targets"), _operands(inputs, "inputs")
        given = _seeds_given(target_gradients, len(target_list), isinstance(targets, Operand))
        builder = builder_of([*target_list, *input_list, *given])
        with building(builder, origin._replace(gradient_of=repr(target_list[0].name))), collector_paused():
            # Not through the dispatching wrapper, whose frame would pass for the user's.
            return differentiate.dispatch(type(builder))(builder, target_list, input_list, given)
    except OpdefError as error:
        raise error.at("gradients", origin) from error.__cause__


@functools.singledispatch
def differentiate(
    builder: Builder, targets: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Any]
) -> list[Operand]:
    """`gradients` once its arguments are checked. A builder that has more to do registers its own."""
    for value in inputs:
        if value.builder is not builder:
            raise InvalidArgumentError(
                f"{value.name!r} comes from outside the traced function, which cannot see what else depends on it; "
                "pass it to the function as an argument"
            )
    targets = list(map(builder.adopt, targets))
    if builder.writes:
        for value in inputs:
            builder.writes.check_source(value, targets)
    totals = _totals(builder, targets, inputs, given)
    return apart([totals[value] if value in totals else _filled(builder, 0, value) for value in inputs], ())


@differentiate.register
def _in_program(
    builder: ProgramBuilder, targets: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Any]
) -> list[Operand]:
    with builder.edit() as edit:
        return _prune_and_name(builder, edit, inputs, _totals(builder, targets, inputs, given))


def _totals(
    builder: Builder, targets: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Any]
) -> dict[Operand, Operand]:
    seeds = [(target, _seed(builder, target, seed)) for target, seed in zip(targets, given, strict=True)]
    return backpropagate(builder, seeds, inputs)


def _operands(given: Operand | Sequence[Operand], role: str) -> list[Operand]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not values and role == "targets":
        raise InvalidArgumentError("targets is empty")
    checked = []
    for value in values:
        if not isinstance(value, Operand):
            remedy = "; program.var(name) is the variable of that name" if isinstance(value, str) else ""
            remedy += "; opdef.value_and_grad differentiates a function" * callable(value)
            raise InvalidArgumentError(f"{role} must be variables or eager tensors, not {type(value).__name__}{remedy}")
        if not is_differentiable(value.dtype):
            raise InvalidArgumentError(f"{role} must be floating or complex, but {value.name!r} is {value.meta}")
        checked.append(value)
    return checked


def _seeds_given(given: Any, count: int, one_target: bool) -> list[Any]:
    if given is None:
        return [None] * count
    if not isinstance(given, list | tuple) or (one_target and len(given) != 1):
        given = [given]
    if len(given) != count:
        raise InvalidArgumentError(f"there are {count} targets, but {len(given)} target_gradients")
    return list(given)


def _seed(builder: Builder, target: Operand, given: Any) -> Operand:
    subject = f"the target gradient of {target.name!r}"
    if given is None:
        seed = _filled(builder, 1, target)
    else:
        seed = given if isinstance(given, Operand) else builder.constant(to_array(given, subject, target.dtype))
    if unify_shapes(seed.shape, target.shape) is None or is_complex(seed.dtype) > is_complex(target.dtype):
        raise InvalidArgumentError(f"{subject} must be {target.meta}, but it is {seed.meta}")
    # Tied to the target, so that feeds for which the target is invalid are refused for its gradient too.
    tied: Operand = call_named("match_shape", seed.astype(target.dtype), target)
    return tied


def _filled(builder: Builder, value: int, like: Operand) -> Operand:
    scalar = builder.constant(np.array(value, like.dtype))
    return call_named("broadcast_to", scalar, like.shape) if like.ndim else scalar


def _prune_and_name(
    builder: ProgramBuilder, edit: Edit, inputs: Sequence[Operand], totals: Mapping[Operand, Operand]
) -> list[Operand]:
    added = set(edit.ops)
    owners: dict[Operand, Operand] = {}
    for value in dict.fromkeys(inputs):
        gradient = totals[value] if value in totals else _filled(builder, 0, value)
        if gradient.producer not in added or gradient in owners:
            gradient = call_named("match_shape", gradient, value)
        owners[gradient] = value
    results = {value: gradient for gradient, value in owners.items()}

    added = set(edit.ops)
    live = ancestors(owners, lambda node: builder.dependencies(node) if node in added else ())
    edit.keep_only(live)
    live_added = added.intersection(live)
    for value, gradient in totals.items():
        if gradient.producer in live_added and value not in results:
            owners.setdefault(gradient, value)
    for gradient, value in owners.items():
        edit.rename(gradient, f"{value.name}@GRAD")
    return [results[value] for value in inputs]
