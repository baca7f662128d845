"""An op on a large batch of matrices runs as a plan of its own, which can be generated code on all threads."""

from __future__ import annotations

import functools
from typing import Any

from opdef.core.attr_types import attr_identity
from opdef.core.call import apply_op, builder_of, known_zeros
from opdef.core.closed import Graph, trace
from opdef.core.context import KernelContext, planned_body
from opdef.core.devices import HOST
from opdef.core.dtypes import ALL
from opdef.core.kernels import Kernel, is_wholly_builtin
from opdef.core.node import Node, building, metas_of
from opdef.core.operand import Operand
from opdef.core.slots import regrouped

MIN_ELEMENTS = 2**15
_KEPT_GRAPHS = 64


class _Call:
    """Equal for nodes that one plan serves."""

    def __init__(self, node: Node) -> None:
        self.schema, self.attrs, self.origin = node.schema, node.attrs, node.origin
        self.metas, self.zeros = metas_of(node.operands), tuple(x.known_zero for x in node.all_operands())
        self._key = self.schema, self.origin, self.metas, self.zeros, *map(attr_identity, node.attrs.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key


@functools.lru_cache(_KEPT_GRAPHS)
def _graph_of(call: _Call) -> Graph:
    def apply(*operands: Operand) -> Any:
        given = (
            known_zeros(builder_of([]), x.meta) if zero else x for x, zero in zip(operands, call.zeros, strict=True)
        )
        return apply_op(call.schema, regrouped(given, call.metas), dict(call.attrs))

    with building(None, call.origin):
        return trace(apply, [meta for group in call.metas for meta in group]).graph


def planned_kernel(node: Node) -> Kernel | None:
    schema = node.schema
    if not any(x.ndim > 2 and x.meta.size >= MIN_ELEMENTS for x in node.all_operands()):
        return None
    has_matrices = any(x.pattern and x.pattern.is_batched and len(x.pattern.after) > 1 for x in schema.inputs)
    is_plain = node.is_pure and not (
        schema.bodies or schema.has_shape_only_input or any(k.is_view for k in schema.kernels)
    )
    if not (has_matrices and is_plain and is_wholly_builtin(schema)):
        return None

    def as_a_plan(ctx: KernelContext, *inputs: Any, **_: object) -> Any:
        arrays = [x for slot, given in zip(schema.inputs, inputs, strict=True) for x in slot.unpack(given)]
        results = regrouped(planned_body(_graph_of(_Call(node)), HOST, True)(arrays), node.results)
        packed = tuple(slot.pack(group) for slot, group in zip(schema.outputs, results, strict=True))
        return packed if packed[1:] else packed[0]

    return Kernel(as_a_plan, HOST.name, "any", ALL, None)
