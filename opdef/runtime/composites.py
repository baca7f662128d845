"""Opens a composite in a lowered graph. One with sizes that depend on values runs as a body, which can be cut."""

from __future__ import annotations

import itertools

from opdef.core import Array, Input, KernelContext, Operand, OpMaker, Output, kernel
from opdef.core.bodies import Body, Closure
from opdef.core.call import builder_of, expand_composite, known_zeros
from opdef.core.closed import trace
from opdef.core.dims import names_in
from opdef.core.node import metas_of
from opdef.core.op_maker import read_schema
from opdef.core.slots import Slots
from opdef.runtime.lowered import LoweredGraph, LoweredNode


class Nested(OpMaker):
    X = Input(variadic=True, optional=True, mixed_dtypes=True)
    body = Body()
    Out = Output(variadic=True, from_values="K")


# Programs never hold it, so it is not registered.
Nested.schema = read_schema(Nested, "composite")


@kernel(Nested, backend="any")
def nested(ctx: KernelContext, X: list[Array], body: Closure) -> list[Array]:
    return body.apply(X)


def expanded(graph: LoweredGraph, node: LoweredNode) -> Slots[Operand]:
    metas, node_count, dim_count = metas_of(node.results), len(graph.nodes), len(graph.dim_sources)
    results = expand_composite(graph, node.schema, node.operands, node.attrs, metas)
    names = names_in(dim for x in itertools.chain(*metas) for dim in x.shape)
    if len(graph.dim_sources) == dim_count and names <= graph.stand_ins.keys():
        return results
    del graph.nodes[node_count:]
    read = [value for value in dict.fromkeys(node.read_operands()) if not value.known_zero]

    def composite(*stand_ins: Operand) -> Slots[Operand]:
        tracer, given = builder_of([]), dict(zip(read, stand_ins, strict=True))
        operands = tuple(
            tuple(given[x] if x in given else known_zeros(tracer, x.meta) for x in group) for group in node.operands
        )
        return expand_composite(tracer, node.schema, operands, node.attrs, metas)

    body = trace(composite, [value.meta for value in read]).graph
    (flat,) = graph.append(Nested.schema, (tuple(read), ()), {"body": body}, (sum(metas, ()),)).results
    remaining = iter(flat)
    return tuple(tuple(next(remaining) for _ in group) for group in metas)
