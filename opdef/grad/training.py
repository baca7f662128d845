"""`opdef.append_backward`: finds the parameters that a loss can train, and adds their gradients."""

from __future__ import annotations

from collections.abc import Sequence

from opdef.core.dtypes import FLOATING, HALF, is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.node import Node, ancestors, current_origin
from opdef.core.operand import Operand
from opdef.grad.gradients import gradients
from opdef.graph.builder import ProgramBuilder
from opdef.graph.program import Program, Reference
from opdef.graph.variable import Variable


def append_backward(loss: Operand, parameter_list: Sequence[Reference] | None = None) -> list[tuple[Variable, Operand]]:
    """Add the gradients of `loss` to its program, and return (parameter, gradient) pairs.

    Args:
        loss: One real number.
        parameter_list: Parameters or their names. By default, in the order of their declaration, all that a
            gradient of `loss` can reach: not those behind `stop_gradient`, nor an optimiser's state.
    """
    try:
        program = program_of(loss, "loss")
        if loss.dtype not in HALF + FLOATING or any(dim != 1 for dim in loss.shape):
            remedy = "take its .real or its abs()" if is_complex(loss.dtype) else "reduce it, as with ops.mean"
            raise InvalidArgumentError(f"loss must be one real float, but {loss.name!r} is {loss.meta}; {remedy}")
        parameters = _reached(program, loss) if parameter_list is None else trainable(program, parameter_list)
    except OpdefError as error:
        raise error.at("append_backward", current_origin()) from None
    return list(zip(parameters, gradients(loss, parameters), strict=True))


def program_of(value: object, role: str) -> Program:
    if not isinstance(value, Variable) or not isinstance(value.builder, ProgramBuilder):
        raise InvalidArgumentError(f"{role} must be a variable of a program, not {type(value).__name__}")
    return value.builder.program


def trainable(program: Program, references: Sequence[Reference]) -> list[Variable]:
    """The parameters that `references` name, once it is clear that each can be trained."""
    if not isinstance(references, list | tuple):
        raise InvalidArgumentError(f"expected a list of parameters, not {type(references).__name__}")
    parameters: dict[str, Variable] = {}
    for variable in map(program.var, references):
        if variable.kind != "parameter" or not is_differentiable(variable.dtype):
            raise InvalidArgumentError(
                f"only a floating or complex parameter can be trained, but {variable.name!r} is "
                f"{variable.meta} and of kind {variable.kind}"
            )
        if variable.name in parameters:
            raise InvalidArgumentError(f"parameter {variable.name!r} is listed twice")
        parameters[variable.name] = variable
    return list(parameters.values())


def _reached(program: Program, loss: Operand) -> list[Variable]:
    def follow(node: Node) -> list[Operand]:
        read = node.read_operands() if node.schema.traits.differentiable else []
        return [value for value in read if is_differentiable(value.dtype)]

    reached = {loss, *(value for node in ancestors([loss], follow) for value in follow(node))}
    return [value for value in program.global_block().vars.values() if value.kind == "parameter" and value in reached]
