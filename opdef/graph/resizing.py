"""A program inferred again with some of its dims given sizes."""

from __future__ import annotations

from collections.abc import Mapping

from opdef.core.context import as_opdef_error
from opdef.core.dims import DimLike, is_symbol
from opdef.core.inference import infer
from opdef.core.meta import Shape, TensorMeta, substitute_shape
from opdef.core.node import building
from opdef.graph.program import Program


def resized(program: Program, shapes: Mapping[str, Shape], sizes: Mapping[str, DimLike]) -> Program:
    """A copy in which some data has new `shapes`, and dim names have `sizes` everywhere else."""
    copy, sizes = Program(), dict(sizes)
    block = program.global_block()
    for name, variable in block.vars.items():
        if variable.kind != "result":
            shape = shapes.get(name, substitute_shape(variable.shape, sizes))
            copy._declare(name, TensorMeta(shape, variable.dtype), variable.kind, variable.stored)
    for op in program.ops:
        operands = tuple(tuple(copy.var(value.name) for value in group) for group in op.operands)
        names = {index: [value.name for value in group] for index, group in enumerate(op.results)}
        try:
            attrs = {name: op.schema.attrs[name].sized(value, sizes) for name, value in op.attrs.items()}
            with building(copy, op.origin), copy.global_block()._reserving(block._dim_sources):
                twin = copy._append(op.schema, operands, attrs, infer(op.schema, operands, attrs), names)
        except Exception as error:
            raise as_opdef_error(error, "its InferShape function").at(op.type, op.origin) from error.__cause__
        # A dim that inference left unknown has a name of its own, which later attrs may use.
        for before, after in zip(op.all_results(), twin.all_results(), strict=True):
            for dim, size in zip(before.shape, after.shape, strict=False):
                if is_symbol(dim) and block._dim_sources[str(dim)] is before:
                    sizes.setdefault(str(dim), size)
    copy.fetch_names = list(program.fetch_names)
    return copy
