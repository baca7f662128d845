"""Block: a Numba type for a vector or a matrix of lanes, which is what a batch-in-lanes kernel computes on.

It has `len`, `.shape`, `.T` and `.H`, and is indexed by integers, which are neither checked nor counted from the end.
A matrix indexed once gives a row. It owns no memory, so unlike an array it is passed around without reference counts.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global, signature
from numba.extending import lower_builtin, lower_getattr, models, register_model

from opdef.backends.cpu.simd.lanes import WIDTH, Lanes, Parts, as_parts, conj, parts_of, value_of, vector_type

FIELDS = ("address", "rows", "row_step", "columns", "column_step")
"""A block's words in memory. The steps are in bytes, and a vector has only rows."""
ALIGNMENT = 4 * WIDTH


class Block(types.Type):
    def __init__(self, lanes: Lanes, ndim: int, conjugated: bool = False) -> None:
        self.lanes, self.ndim, self.conjugated = lanes, ndim, conjugated and lanes.is_complex
        super().__init__(f"Block({lanes.element}, {ndim}, {self.conjugated})")


@register_model(Block)
class _BlockModel(models.StructModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, [("address", types.voidptr), *((name, types.intp) for name in FIELDS[1:])])


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Block

    def resolve_shape(self, block: Block) -> Any:
        return types.UniTuple(types.intp, 2) if block.ndim == 2 else None

    def resolve_T(self, block: Block) -> Block | None:
        return block if block.ndim == 2 else None

    def resolve_H(self, block: Block) -> Block | None:
        return Block(block.lanes, 2, not block.conjugated) if block.ndim == 2 else None


def _depth(block: Any, index: Any) -> int:
    """How many of the block's dims `index` picks, or 0 if it is no index of a block."""
    if not isinstance(block, Block):
        return 0
    indices = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    fits = len(indices) <= block.ndim and all(isinstance(kind, types.Integer) for kind in indices)
    return len(indices) if fits else 0


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, operands: Any, _keywords: Any) -> Any:
        return signature(types.intp, *operands) if isinstance(operands[0], Block) else None


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, operands: Any, _keywords: Any) -> Any:
        block, depth = operands[0], _depth(*operands)
        if not depth:
            return None
        return signature(block.lanes if depth == block.ndim else Block(block.lanes, 1, block.conjugated), *operands)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    """A plain real number is stored in every lane, and real lanes may be stored in a complex block."""

    def generic(self, operands: Any, _keywords: Any) -> Any:
        block, index, value = operands
        if not isinstance(block, Block) or _depth(block, index) != block.ndim or block.conjugated:
            return None
        fits = value in (block.lanes, Lanes(block.lanes.part)) or isinstance(value, types.Float | types.Integer)
        return signature(types.none, *operands) if fits else None


def _fields(builder: Any, block: Any) -> list[Any]:
    return [builder.extract_value(block, index) for index in range(len(FIELDS))]


@lower_builtin(len, Block)
def _length(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    return builder.extract_value(values[0], FIELDS.index("rows"))


@lower_getattr(Block, "shape")
def _shape(context: Any, builder: Any, kind: Block, block: Any) -> Any:
    _, rows, _, columns, _ = _fields(builder, block)
    return cgutils.pack_array(builder, [rows, columns])


@lower_getattr(Block, "T")
@lower_getattr(Block, "H")
def _transposed(context: Any, builder: Any, kind: Block, block: Any) -> Any:
    address, rows, row_step, columns, column_step = _fields(builder, block)
    return cgutils.make_anonymous_struct(builder, [address, columns, column_step, rows, row_step])


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    address, _, row_step, _, column_step = _fields(builder, values[0])
    several = isinstance(kinds.args[1], types.BaseTuple)
    indices = cgutils.unpack_tuple(builder, values[1]) if several else [values[1]]
    for index, kind, step in zip(indices, kinds.args[1] if several else kinds.args[1:2], (row_step, column_step)):  # noqa: B905
        address = builder.gep(address, [builder.mul(context.cast(builder, index, kind, types.intp), step)])
    return address


def _part_pointers(builder: Any, lanes: Lanes, address: Any) -> list[Any]:
    """All the real parts come first, then all the imaginary ones."""
    first = builder.bitcast(address, vector_type(lanes.part).as_pointer())
    return [builder.gep(first, [ir.IntType(32)(part)]) for part in range(1 + lanes.is_complex)]


@lower_builtin(operator.getitem, Block, types.Integer)
@lower_builtin(operator.getitem, Block, types.BaseTuple)
def _get_item(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    block, address = kinds.args[0], _address(context, builder, kinds, values)
    if isinstance(kinds.return_type, Block):
        return cgutils.make_anonymous_struct(builder, [address, *_fields(builder, values[0])[3:] * 2])
    pointers = _part_pointers(builder, block.lanes, address)
    parts = Parts(*(builder.load(pointer, align=ALIGNMENT) for pointer in pointers))
    return value_of(builder, block.lanes, conj(builder, parts) if block.conjugated else parts)


@lower_builtin(operator.setitem, Block, types.Integer, types.Any)
@lower_builtin(operator.setitem, Block, types.BaseTuple, types.Any)
def _set_item(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    lanes = kinds.args[0].lanes
    value = value_of(builder, lanes, as_parts(context, builder, kinds.args[2], values[2], lanes))
    pointers = _part_pointers(builder, lanes, _address(context, builder, kinds, values))
    for vector, pointer in zip(parts_of(builder, lanes, value), pointers, strict=False):
        builder.store(vector, pointer, align=ALIGNMENT)
    return context.get_dummy_value()
