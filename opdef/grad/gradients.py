"""`opdef.gradients`: seeds the backward builder, and prunes and names what it adds, or in eager mode runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.core.call import builder_of, call_named
from opdef.core.collector import collector_paused
from opdef.core.dtypes import is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, OpdefError, PreconditionNotMetError
from opdef.core.literals import to_array
from opdef.core.meta import unify_shapes
from opdef.core.node import Builder, Node, ancestors, building, current_origin
from opdef.core.operand import Operand, OperandLike
from opdef.core.origin import Origin
from opdef.eager.evaluation import evaluate
from opdef.eager.tape import TAPE, Value, as_values, describe_write
from opdef.eager.tensor import EAGER, Tensor, as_tensors, with_own_memory
from opdef.grad.backward import backpropagate
from opdef.graph.block import Edit
from opdef.graph.program import Program


def gradients(
    targets: Operand | Sequence[Operand],
    inputs: Operand | Sequence[Operand],
    target_gradients: OperandLike | Sequence[OperandLike | None] | None = None,
) -> list[Operand]:
    """The gradient of the sum of `targets` with respect to each of `inputs`.

    The results are ordinary variables or eager tensors named `<input>@GRAD`, and can be differentiated again. An input
    that the targets do not depend on gets zeros. Complex gradients are dL/dRe + i dL/dIm.

    Args:
        target_gradients: The gradient that arrives on each target, in its shape; by default, ones.
    """
    origin = current_origin()
    try:
        target_list, input_list = _operands(targets, "targets"), _operands(inputs, "inputs")
        given = _seeds_given(target_gradients, len(target_list), isinstance(targets, Operand))
        builder = builder_of([*target_list, *input_list, *given])
        backward = origin._replace(gradient_of=repr(target_list[0].name))
        if builder is EAGER:
            return _on_tape(as_tensors(target_list), as_tensors(input_list), given, backward)
        if not isinstance(builder, Program):
            raise InvalidArgumentError("a composite cannot call gradients")
        with builder.global_block()._edit() as edit, building(builder, backward), collector_paused():
            totals = _totals(builder, target_list, input_list, given)
            return _prune_and_name(builder, edit, input_list, totals)
    except OpdefError as error:
        raise error.at("gradients", origin) from error.__cause__


def _totals(
    builder: Builder, targets: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Any]
) -> dict[Operand, Operand]:
    seeds = [(target, _seed(builder, target, seed)) for target, seed in zip(targets, given, strict=True)]
    return backpropagate(builder, seeds, inputs)


def _on_tape(
    targets: Sequence[Tensor], inputs: Sequence[Tensor], given: Sequence[Any], backward: Origin
) -> list[Operand]:
    ends, sources = [tensor._current() for tensor in targets], [tensor._current() for tensor in inputs]
    for source in sources:
        _check_source(source, ends)
    seeds = [seed._saved() if isinstance(seed, Tensor) else seed for seed in given]
    with building(TAPE, backward):
        totals = _totals(TAPE, ends, sources, seeds)
        # Copied, since rules pass one gradient on to several inputs, or broadcast it.
        results = as_values((totals[value] if value in totals else _filled(TAPE, 0, value)).copy() for value in sources)
    del totals  # Each step that needs no gradient itself is then freed once it has been used.
    evaluate(results)
    for result, source in zip(results, sources, strict=True):
        result.rename(f"{source.name}@GRAD")
    return [with_own_memory(result) for result in results]


def _check_source(source: Value, targets: Sequence[Value]) -> None:
    """Refuse an input whose gradient would miss some of the ways in which the targets depend on it."""
    if not source.requires_grad:
        raise PreconditionNotMetError(
            f"{source.name!r} does not require grad, so its uses were not recorded; "
            "make it, or what it is computed from, with opdef.to_tensor(a, requires_grad=True)"
        )
    if not source.contents.version or not source.contents.version.number:
        return

    def follow(node: Node) -> list[Operand]:
        return [value for value in node.read_operands() if value is not source]

    nodes = ancestors([target for target in targets if target is not source], follow)
    for value in as_values(value for node in nodes for value in follow(node)):
        if value.contents.holder is source.contents.holder and value.overwritten_at:
            raise PreconditionNotMetError(
                f"the targets use {source.name!r} as it was before a write into its memory, so it is unclear which "
                "of its values the gradient is for; write into a .copy() instead"
                f"\n  {describe_write(value.overwritten_at)}"
            )


def _operands(given: Operand | Sequence[Operand], role: str) -> list[Operand]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not values and role == "targets":
        raise InvalidArgumentError("targets is empty")
    checked = []
    for value in values:
        if not isinstance(value, Operand):
            remedy = "; program.var(name) is the variable of that name" if isinstance(value, str) else ""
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
        seed = given if isinstance(given, Operand) else builder._constant(to_array(given, subject, target.dtype))
    if unify_shapes(seed.shape, target.shape) is None or is_complex(seed.dtype) > is_complex(target.dtype):
        raise InvalidArgumentError(f"{subject} must be {target.meta}, but it is {seed.meta}")
    # Tied to the target, so that feeds for which the target is invalid are refused for its gradient too.
    tied: Operand = call_named("match_shape", seed.astype(target.dtype), target)
    return tied


def _filled(builder: Builder, value: int, like: Operand) -> Operand:
    scalar = builder._constant(np.array(value, like.dtype))
    return call_named("broadcast_to", scalar, like.shape) if like.ndim else scalar


def _prune_and_name(
    program: Program, edit: Edit, inputs: Sequence[Operand], totals: Mapping[Operand, Operand]
) -> list[Operand]:
    added = set(edit.ops)
    owners: dict[Operand, Operand] = {}
    for value in dict.fromkeys(inputs):
        gradient = totals[value] if value in totals else _filled(program, 0, value)
        if gradient.producer not in added or gradient in owners:
            gradient = call_named("match_shape", gradient, value)
        owners[gradient] = value
    results = {value: gradient for gradient, value in owners.items()}

    added = set(edit.ops)
    block = program.global_block()
    live = ancestors(owners, lambda node: block._dependencies(node) if node in added else ())
    edit.keep_only(live)
    live_added = added.intersection(live)
    for value, gradient in totals.items():
        if gradient.producer in live_added and value not in results:
            owners.setdefault(gradient, value)
    for gradient, value in owners.items():
        edit.rename(gradient, f"{value.name}@GRAD")
    return [results[value] for value in inputs]
