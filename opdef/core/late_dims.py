"""*Late* dims, which only a kernel's result tells. Inference writes them as `?K`, and each builder names them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from opdef.core.dims import DimLike, is_symbol, names_in, symbol
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import UNKNOWN, Shape, TensorMeta, substitute_shape
from opdef.core.patterns import LATE
from opdef.core.schema import OpSchema
from opdef.core.slots import Slots

LEFT_UNKNOWN = (
    "InferShape left a dim unknown although every size is known; "
    'if it depends on values, declare the output with from_values="K"'
)


def late_names(metas: Slots[TensorMeta]) -> list[str]:
    return sorted(name for name in _names(meta for group in metas for meta in group) if name.startswith(LATE))


def with_sizes(metas: Slots[TensorMeta], sizes: dict[str, DimLike]) -> Slots[TensorMeta]:
    return tuple(tuple(TensorMeta(substitute_shape(x.shape, sizes), x.dtype) for x in group) for group in metas)


def with_unknowns_late(schema: OpSchema, metas: Slots[TensorMeta]) -> Slots[TensorMeta]:
    """In a `from_values` slot, each dim that an InferShape function left unknown is a late dim of its own."""
    fresh = (symbol(f"{LATE}{number}") for number in itertools.count())
    return tuple(
        tuple(x._replace(shape=tuple(next(fresh) if dim == UNKNOWN else dim for dim in x.shape)) for x in group)
        if slot.from_values
        else group
        for slot, group in zip(schema.outputs, metas, strict=True)
    )


def check_sizes_can_be_read(metas: Slots[TensorMeta]) -> Slots[TensorMeta]:
    alone = {str(dim) for group in metas for meta in group for dim in meta.shape if is_symbol(dim)}
    for name in set(late_names(metas)) - alone:
        raise InvalidArgumentError(f"{name[1:]} comes from values, so some output needs a dim that is just {name[1:]}")
    return metas


def read_sizes(shapes: Iterable[tuple[Shape, Shape]]) -> dict[str, DimLike]:
    """From pairs of an inferred shape and an array's, the size of each name where it first stands alone."""
    sizes: dict[str, DimLike] = {}
    for inferred, found in shapes:
        for dim, size in zip(inferred, found, strict=False):
            if is_symbol(dim):
                sizes.setdefault(str(dim), size)
    return sizes


def as_returned(inferred: Slots[TensorMeta], arrays: Slots[Any]) -> Slots[TensorMeta]:
    """`inferred` with the sizes that a kernel's results give to its symbolic dims."""
    pairs = (pair for groups in zip(inferred, arrays, strict=True) for pair in zip(*groups, strict=False))
    return with_sizes(inferred, read_sizes((meta.shape, getattr(array, "shape", ())) for meta, array in pairs))


def _names(metas: Iterable[TensorMeta]) -> set[str]:
    return names_in(dim for meta in metas for dim in meta.shape)
