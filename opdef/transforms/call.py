"""Runs a graph on eager tensors as one op, so that it is planned as a whole and costs the tape one node."""

from __future__ import annotations

from collections.abc import Sequence

from opdef.core import Array, Input, KernelContext, Operand, OpMaker, Output, TensorMeta, infer_shape, kernel
from opdef.core.bodies import Body, Closure
from opdef.core.call import builder_of, known_zeros
from opdef.core.closed import Graph
from opdef.core.op_maker import read_schema
from opdef.eager.tensor import EAGER
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.grad.bodies import pullback


def call_graph(graph: Graph, operands: Sequence[Operand]) -> list[Operand]:
    """Other builders get the graph's own nodes. So does an impure graph, as a gradient of the op would repeat it."""
    if builder_of(operands) is EAGER and graph.nodes and graph.is_pure:
        return list(Call.call(list(operands), graph))
    return graph(*operands)


class Call(OpMaker):
    X = Input(variadic=True, optional=True, mixed_dtypes=True)
    body = Body()
    Out = Output(variadic=True, from_values="K")


# Programs never hold it, so it is not registered.
Call.schema = read_schema(Call, "function")


@infer_shape(Call)
def infer_call(X: list[TensorMeta], body: Closure) -> list[TensorMeta]:
    return body.apply(X)


@kernel(Call)
def call(ctx: KernelContext, X: list[Array], body: Closure) -> list[Array]:
    return body.apply(X)


class CallGradOpMaker(GradOpMaker, op=Call):
    def apply(self, op: ForwardOp) -> Gradients:
        grads = op.grad("Out")
        wanted = [op.needs("X", position) for position in range(len(op.X))]
        backward = pullback(op.body.graph, [not grad.known_zero for grad in grads], wanted)
        if not backward.graph.outputs:
            return {"X": None}
        seeds = [grad for grad in grads if not grad.known_zero]
        # An input that the gradient does not read may have been written to since.
        used = zip([*op.X, *seeds], backward.graph.used_inputs, strict=True)
        operands = [value if is_used else known_zeros(value.builder, value.meta) for value, is_used in used]
        # The seeds tell the sizes that came from values.
        graph = backward.graph.with_sizes(backward.graph.sizes_for([value.meta for value in operands]))
        return {"X": backward.spread(Call.call(operands, graph))}
