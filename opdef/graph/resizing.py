"""A program inferred again with some of its dims given sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opdef.core.dims import DimLike
from opdef.core.inference import infer
from opdef.core.meta import Shape, TensorMeta, substitute_shape
from opdef.core.node import Node
from opdef.core.operand import Operand
from opdef.core.replay import Replay
from opdef.core.slots import Slots
from opdef.graph.builder import ProgramBuilder
from opdef.graph.program import Program, builder_for


class _KeepingNames(Replay):
    builder: ProgramBuilder

    def apply(self, node: Node, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        names = {index: [value.name for value in group] for index, group in enumerate(node.results)}
        return self.builder.append(node.schema, operands, attrs, infer(node.schema, operands, attrs), names).results


def resized(program: Program, shapes: Mapping[str, Shape], sizes: Mapping[str, DimLike]) -> Program:
    """A copy in which some data has new `shapes`, and dim names have `sizes` everywhere else."""
    copy, old = Program(), builder_for(program)
    replay = _KeepingNames(builder_for(copy), sizes=sizes)
    for name, variable in old.vars.items():
        if variable.kind != "result":
            meta = TensorMeta(shapes.get(name, substitute_shape(variable.shape, sizes)), variable.dtype)
            replay.values[variable] = replay.builder.declare(name, meta, variable.kind, variable.stored)
    with replay.builder.reserving(old.dim_sources):
        replay.run(old.ops, [])
    copy.fetch_names = list(program.fetch_names)
    return copy
