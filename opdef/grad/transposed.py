"""The first pass of a forward derivative: what it builds for each node, to be differentiated by the second."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opdef.core import Input, OpMaker, Output, TensorMeta, infer_shape
from opdef.core.bodies import Body, Closure
from opdef.core.call import apply_op, builder_of, call_named, known_zeros
from opdef.core.closed import trace
from opdef.core.dtypes import is_complex, is_differentiable
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import may_broadcast_to
from opdef.core.node import Builder, Node, ancestors
from opdef.core.op_maker import read_schema
from opdef.core.operand import Operand
from opdef.core.registry import is_builtin
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots
from opdef.grad.backward import path_between, through_node
from opdef.grad.bodies import body_gradients
from opdef.grad.grad_op_maker import Contributions, ForwardOp, Gradients, GradOpMaker, TangentOp


def has_forward_rule(schema: OpSchema) -> bool:
    return schema.grad_maker is not None and schema.grad_maker.jvp is not GradOpMaker.jvp


def for_transposing(
    builder: Builder, node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]
) -> Contributions:
    maker = node.schema.grad_maker
    if has_forward_rule(node.schema):
        return _by_forward_rule(node, arrived, needed)
    contributions = through_node(builder, node, arrived, needed)
    if maker and not is_builtin(maker):
        _check_is_transposable(node, contributions, set(arrived.values()))
    return contributions


def _check_is_transposable(node: Node, contributions: Contributions, arrived: set[Operand]) -> None:
    """A gradient that the second pass cannot get through would give a tangent of zero."""

    def follow(part: Node) -> list[Operand]:
        return [x for x in part.read_operands() if x not in arrived] if part.serial > node.serial else []

    for _, gradient in contributions:
        if gradient in arrived:
            continue
        path, moved = path_between([gradient], arrived, arrived)
        reads = any(not arrived.isdisjoint(part.read_operands()) for part in ancestors([gradient], follow))
        if (reads and gradient not in moved) or not all(p.schema.grad_maker or p.schema.composite for p in path):
            raise UnimplementedError(
                "there is no forward derivative, as its gradient rule passes what arrives through an op that has no "
                f"gradient itself; give that op a GradOpMaker, or {node.schema.grad_maker.__name__} a jvp method"
            )


def _by_forward_rule(node: Node, arrived: Mapping[Operand, Operand], needed: set[Operand]) -> Contributions:
    moving = [value for value in dict.fromkeys(node.read_operands()) if value in needed]

    def linear(*given: Operand) -> list[Operand]:
        op = TangentOp(builder_of([]), node, dict(zip(moving, given, strict=True)))
        found = _checked(node, node.schema.grad_maker().jvp(op))
        return [found[x] if x in found else known_zeros(builder_of([]), x.meta) for x in arrived]

    # Traced here, so that an error in the rule is the node's own.
    graph, captured = trace(linear, [x.meta for x in moving])
    (found,) = apply_op(Transposed.schema, (tuple(moving), tuple(arrived.values()), tuple(captured)), {"linear": graph})
    return list(zip(moving, found, strict=True))


def _checked(node: Node, returned: Any) -> dict[Operand, Operand]:
    """What a forward rule returned, result by result."""
    if not isinstance(returned, Mapping):
        raise InvalidArgumentError(f"jvp must return a dict by output slot, not {type(returned).__name__}")
    by_index = {node.schema.output_index(name): tangent for name, tangent in returned.items()}
    found = {}
    for index, (slot, values) in enumerate(zip(node.schema.outputs, node.results, strict=True)):
        if not any(is_differentiable(value.dtype) for value in values):
            continue
        if index not in by_index:
            raise InvalidArgumentError(f"jvp returned nothing for {slot.name}; use None for zero")
        given = by_index[index]
        if given is None:
            continue
        if slot.variadic and (not isinstance(given, list | tuple) or len(given) != len(values)):
            raise InvalidArgumentError(f"jvp must return a list of {len(values)} for {slot.name}")
        for value, tangent in zip(values, slot.unpack(given), strict=True):
            if tangent is None or not is_differentiable(value.dtype):
                continue
            fits = isinstance(tangent, Operand) and may_broadcast_to(tangent.shape, value.shape)
            if not fits or is_complex(tangent.dtype) > is_complex(value.dtype):
                what = tangent.meta if isinstance(tangent, Operand) else type(tangent).__name__
                raise InvalidArgumentError(f"jvp returned {what} for {slot.name}, which is {value.meta}")
            cast = tangent.astype(value.dtype)
            found[value] = cast if cast.shape == value.shape else call_named("broadcast_to", cast, value.shape)
    return found


class Transposed(OpMaker):
    """The gradient of a node that has a forward rule, stated as the transpose of that rule."""

    Like = Input(variadic=True, mixed_dtypes=True, shape_only=True)
    Grads = Input(variadic=True, mixed_dtypes=True)
    linear = Body(args=lambda Like, Grads: Like)
    Out = Output(variadic=True)


# Programs never hold it, so it is not registered.
Transposed.schema = read_schema(Transposed, "transposed")


@infer_shape(Transposed)
def infer_transposed(Like: list[TensorMeta], Grads: list[TensorMeta], linear: Closure) -> list[TensorMeta]:
    return Like


def spelled_out(operands: Slots[Operand], attrs: Mapping[str, Any]) -> Slots[Operand]:
    """A `Transposed` node in ordinary ops."""
    like, grads, captured = operands
    zeros = [known_zeros(builder_of(like), x.meta) for x in like]
    wanted = [True] * len(like) + [False] * len(captured)
    linear = Transposed.linear.closure(attrs, captured)
    assert linear
    found, _ = body_gradients(linear, zeros, grads, wanted)
    return (tuple(zero if gradient is None else gradient for gradient, zero in zip(found, zeros, strict=True)),)


class TransposedGradOpMaker(GradOpMaker, op=Transposed):
    def apply(self, op: ForwardOp) -> Gradients:
        given = op.grad("Out")
        wanted = [False] * len(given) + [op.needs("linear", at) for at in range(len(op.linear.captured))]
        return {
            "Grads": op.linear.apply(given),
            "linear": body_gradients(op.linear, given, op.Grads, wanted)[1] if any(wanted) else None,
        }
