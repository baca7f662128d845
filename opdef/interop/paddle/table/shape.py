"""Ops that rearrange a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from opdef import ops
from opdef.core.dims import Dim, DimLike, product, provably_differ
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import Shape, format_shape, normalize_axis
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Ints, Tensors, reads, writes
from opdef.interop.paddle.table.computed import as_vector, dims_of, entries_of
from opdef.interop.sizes import fixed, sizes_of
from opdef.ops.nn.windows import Count
from opdef.ops.shape.along import on_axis
from opdef.ops.shape.transpose import permutation

if TYPE_CHECKING:
    from opdef.interop.paddle.graph import LegacyGraph
    from opdef.interop.paddle.writer import Writer


@reads("assign", "match_shape")
def read_assign(X: Operand) -> Operand:
    return X


@writes("match_shape", "assign")
def write_match_shape(out: Writer, X: Operand, Like: Operand) -> Any:
    return out.finish("assign", {"X": X})


@reads("depend", "match_shape")
def read_depend(X: Operand, Dep: Tensors | None = None) -> Operand:
    return X


@reads("share_data", "stop_gradient")
def read_share_data(X: Operand) -> Operand:
    return ops.stop_gradient(X)


@writes("stop_gradient", "")
def write_stop_gradient(out: Writer, X: Operand) -> Operand:
    """Left out, as the model is for inference."""
    return X


@reads("reshape2 reshape", "reshape")
def read_reshape(
    X: Operand, Shape: Operand | None = None, ShapeTensor: Tensors | None = None, *, shape: Ints = ()
) -> Operand:
    dims = entries_of(ShapeTensor, Shape, shape)
    if any(isinstance(dim, Operand) for dim in dims):
        return ops.reshape(X, _computed_shape(X, dims))
    if 0 in dims[X.ndim :]:
        raise InvalidArgumentError(f"shape {format_shape(dims)} copies a dim that {format_shape(X.shape)} lacks")
    return ops.reshape(X, [X.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)])


def _computed_shape(x: Operand, entries: list[Any]) -> list[DimLike]:
    """Where the run gives an entry, only it can tell whether that is 0 or -1."""
    own = [*x.shape, *[0] * len(entries)][: len(entries)]
    given = as_vector(entries)
    sizes = ops.where(given == 0, as_vector(own), given)
    sizes = ops.where(sizes == -1, x.meta.size // ops.maximum(-ops.prod(sizes), 1), sizes)
    return [
        ops.size_from(sizes[axis]) if isinstance(entry, Operand) or entry == -1 else own[axis] if entry == 0 else entry
        for axis, entry in enumerate(entries)
    ]


@writes("reshape squeeze expand_dims", "reshape2")
def write_reshape(out: Writer, X: Operand, **_: Any) -> Any:
    shape = out.result.shape
    if 0 in shape:
        return ops.zeros(*out.result)
    # 0 copies a dim, and -1 stands for one more: most shapes need no arithmetic at run time.
    coded = [
        0 if isinstance(dim, Dim) and X.shape[axis : axis + 1] == (dim,) else dim for axis, dim in enumerate(shape)
    ]
    tensors = out.sizes(shape) if sum(isinstance(dim, Dim) for dim in coded) > 1 else None
    return out.finish("reshape2", {"X": X, "ShapeTensor": tensors}, "Out XShape", shape=known_or_open(coded))


def known_or_open(dims: Sequence[DimLike]) -> list[int]:
    return [dim if isinstance(dim, int) else -1 for dim in dims]


@reads("flatten2 flatten", "reshape")
def read_flatten(X: Operand, *, axis: Annotated[int, Field(ge=0)] = 1) -> Operand:
    return ops.reshape(X, (product(X.shape[:axis]), product(X.shape[axis:])))


@reads("flatten_contiguous_range", "reshape")
def read_flatten_range(X: Operand, *, start_axis: int = 1, stop_axis: int = 1) -> Operand:
    start, stop = (normalize_axis(axis, max(X.ndim, 1)) for axis in (start_axis, stop_axis))
    return ops.reshape(X, (*X.shape[:start], product(X.shape[start : stop + 1]), *X.shape[stop + 1 :]))


@reads("squeeze2 squeeze", "squeeze")
def read_squeeze(X: Operand, *, axes: Ints = (), only_fetched: bool = False) -> Operand:
    """A listed dim that is not 1 stays. A symbolic one stays if the result is only fetched, and else must be 1."""
    listed = sorted({normalize_axis(axis, max(X.ndim, 1)) for axis in axes} or range(X.ndim))[: X.ndim]
    must_be_one = bool(axes) and not only_fetched
    if not axes and not only_fetched and any(isinstance(d, Dim) and not provably_differ(d, 1) for d in X.shape):
        raise UnimplementedError("with no axes and a symbolic shape, the rank of the result is not known")
    ones = [a for a in listed if X.shape[a] == 1 or (must_be_one and not provably_differ(X.shape[a], 1))]
    return ops.squeeze(X, ones)


def settle_squeezes(graph: LegacyGraph) -> None:
    """Mark the squeezes on which nothing computes, since a dim of 1 that is kept cannot change their values.

    Paddle decides the rank of a squeeze's result anew in each run, which a program cannot.
    """
    computed_on = {name for block in graph.blocks[1:] for op in block for name in itertools.chain(*op.inputs.values())}
    for op in reversed(graph.blocks[0]):
        only_fetched = computed_on.isdisjoint(op.outputs.get("Out", ()))
        if op.type in ("squeeze", "squeeze2"):
            op.attrs["only_fetched"] = only_fetched
        if not (only_fetched and op.type in ("fetch", "scale", "assign")):
            computed_on.update(*op.inputs.values())


@reads("unsqueeze2 unsqueeze", "reshape")
def read_unsqueeze(
    X: Operand, AxesTensor: Operand | None = None, AxesTensorList: Tensors | None = None, *, axes: Ints = ()
) -> Operand:
    shape = list(X.shape)
    for axis in fixed(AxesTensorList, AxesTensor, axes):
        shape.insert(normalize_axis(axis, len(shape) + 1), 1)
    return ops.reshape(X, shape)


@reads("transpose2 transpose", "transpose", ignored="data_format")
def read_transpose(X: Operand, *, axis: Ints) -> Operand:
    return ops.transpose(X, axis)


@writes("transpose", "transpose2")
def write_transpose(out: Writer, X: Operand, *, axes: Ints | None) -> Any:
    return out.finish("transpose2", {"X": X}, "Out XShape", axis=permutation(axes, X.ndim))


@reads("expand_v2", "broadcast_to")
def read_expand(
    X: Operand, Shape: Operand | None = None, expand_shapes_tensor: Tensors | None = None, *, shape: Ints = ()
) -> Operand:
    wanted = entries_of(Shape, expand_shapes_tensor, shape)
    dims = []
    for want, have in zip(wanted, (-1,) * (len(wanted) - X.ndim) + X.shape, strict=False):
        if isinstance(want, Operand):
            dims.append(ops.size_from(ops.where(want == -1, have, want)))
        else:
            dims.append(have if want == -1 else want)
    return ops.broadcast_to(X, dims)


@reads("expand_as_v2", "broadcast_to")
def read_expand_as(X: Operand, Y: Operand | None = None, *, target_shape: Ints = ()) -> Operand:
    return ops.broadcast_to(X, target_shape if Y is None else Y.shape)


@writes("broadcast_to", "expand_v2")
def write_broadcast_to(out: Writer, X: Operand, *, shape: Shape) -> Any:
    if X.shape == shape:
        return X
    if 0 in shape:
        return ops.zeros(*out.result)
    return out.finish("expand_v2", {"X": X, "expand_shapes_tensor": out.sizes(shape)}, shape=known_or_open(shape))


@reads("tile", "broadcast_to reshape")
def read_tile(
    X: Operand,
    RepeatTimes: Operand | None = None,
    repeat_times_tensor: Tensors | None = None,
    *,
    repeat_times: Ints = (),
) -> Operand:
    times = dims_of(RepeatTimes, repeat_times_tensor, repeat_times)
    pairs = list(itertools.zip_longest(times[::-1], X.shape[::-1], fillvalue=1))[::-1]
    # Dims of 1 are left out, as Paddle broadcasts at most six when this is written.
    dims = [(own, new) for count, size in pairs for own, new in ((1, count), (size, size)) if new != 1]
    spread = ops.broadcast_to(ops.reshape(X, [own for own, _ in dims]), [new for _, new in dims])
    return ops.reshape(spread, list(map(product, pairs)))


@reads("expand", "broadcast_to reshape")
def read_old_expand(
    X: Operand,
    ExpandTimes: Operand | None = None,
    expand_times_tensor: Tensors | None = None,
    *,
    expand_times: Ints = (),
) -> Operand:
    """It repeats, as `tile` does."""
    return read_tile(X, ExpandTimes, expand_times_tensor, repeat_times=expand_times)


@reads("shuffle_channel", "reshape transpose")
def read_shuffle_channel(X: Operand, *, group: Count = 1) -> Operand:
    return read_channel_shuffle(X, groups=group)


@reads("channel_shuffle", "reshape transpose")
def read_channel_shuffle(X: Operand, *, groups: Count, data_format: Literal["NCHW"] = "NCHW") -> Operand:
    batch, channels, height, width = X.shape
    grouped = ops.reshape(X, (batch, groups, channels // groups, height, width))
    return ops.reshape(ops.transpose(grouped, (0, 2, 1, 3, 4)), X.shape)


@reads("pixel_shuffle", "reshape transpose")
def read_pixel_shuffle(X: Operand, *, upscale_factor: Count = 1, data_format: Literal["NCHW"] = "NCHW") -> Operand:
    (batch, channels, height, width), factor = X.shape, upscale_factor
    cells = ops.reshape(X, (batch, channels // factor**2, factor, factor, height, width))
    return ops.reshape(ops.transpose(cells, (0, 1, 4, 2, 5, 3)), (*cells.shape[:2], height * factor, width * factor))


@reads("concat", "concat")
def read_concat(X: Tensors, AxisTensor: Operand | None = None, *, axis: int = 0) -> Operand:
    # Before 2.5 there were no tensors without dims, so older graphs join single sizes as vectors.
    return ops.concat([x if x.ndim else x[None] for x in X], fixed(AxisTensor, [axis])[0])


@writes("concat", "concat")
def write_concat(out: Writer, X: Tensors, *, axis: int) -> Any:
    return out.finish("concat", {"X": X}, axis=axis)


@reads("stack", "stack", outputs="Y")
def read_stack(X: Tensors, *, axis: int = 0) -> Operand:
    return ops.stack(X, axis)


@writes("stack", "stack")
def write_stack(out: Writer, X: Tensors, *, axis: int) -> Any:
    return out.finish("stack", {"X": X}, "Y", axis=axis)


@reads("split", "split")
def read_split(
    X: Operand,
    AxisTensor: Operand | None = None,
    SectionsTensorList: Tensors | None = None,
    *,
    sections: Ints = (),
    num: int = 0,
    axis: int = 0,
) -> list[Operand]:
    axis = normalize_axis(fixed(AxisTensor, [axis])[0], X.ndim)
    lengths = sizes_of(SectionsTensorList, sections)
    if num > 0 or not lengths:
        return ops.split(X, num, axis)
    rest = X.shape[axis] - sum(length for length in lengths if length != -1)
    if -1 not in lengths and provably_differ(rest, 0):
        raise InvalidArgumentError(f"sections {format_shape(lengths)} do not add up to {X.shape[axis]}")
    return ops.split(X, list(itertools.accumulate(rest if one == -1 else one for one in lengths[:-1])), axis)


@writes("split", "slice")
def write_split(out: Writer, X: Operand, *, indices_or_sections: int | Shape, axis: int) -> list[Operand]:
    axis, cuts = normalize_axis(axis, X.ndim), indices_or_sections
    if isinstance(cuts, int):
        cuts = tuple(X.shape[axis] // cuts * piece for piece in range(1, cuts))
    return [X[on_axis(axis, slice(*span))] for span in itertools.pairwise([None, *cuts, None])]


@reads("unstack", "slice", outputs="Y")
def read_unstack(X: Operand, *, num: int, axis: int = 0) -> list[Operand]:
    axis = normalize_axis(axis, X.ndim)
    return [ops.squeeze(piece, axis) for piece in ops.split(X, num, axis)]


@reads("unbind", "slice")
def read_unbind(X: Operand, *, axis: int = 0) -> list[Operand]:
    (count,) = fixed([X.shape[normalize_axis(axis, X.ndim)]])
    return read_unstack(X, num=count, axis=axis)
