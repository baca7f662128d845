"""`opdef.gradients` of eager tensors: the backward builder runs on the tape, and its results are computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opdef.core.errors import PreconditionNotMetError
from opdef.core.node import Node, ancestors, building, current_origin
from opdef.core.operand import Operand
from opdef.eager.evaluation import evaluate
from opdef.eager.tape import TAPE, Value, as_values, describe_write
from opdef.eager.tensor import Eager, Tensor, as_tensors, with_own_memory
from opdef.grad.gradients import differentiate


@differentiate.register
def _on_tape(
    builder: Eager, targets: Sequence[Operand], inputs: Sequence[Operand], given: Sequence[Any]
) -> list[Operand]:
    ends, sources = ([tensor._current() for tensor in as_tensors(side)] for side in (targets, inputs))
    for source in sources:
        _check_source(source, ends)
    seeds = [seed._saved() if isinstance(seed, Tensor) else seed for seed in given]
    with building(TAPE, current_origin()):
        # Copied, since rules pass one gradient on to several inputs, or broadcast it.
        results = as_values([gradient.copy() for gradient in differentiate(TAPE, ends, sources, seeds)])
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
