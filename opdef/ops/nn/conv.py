"""Two-dimensional convolution and its transpose."""

from typing import Any

from opdef import ops
from opdef.core import (
    Attr,
    Draw,
    Input,
    InvalidArgumentError,
    Operand,
    Output,
    Samples,
    TensorMeta,
    composite,
    infer_shape,
    samples,
)
from opdef.core.dims import DimLike, bounds, provably_differ
from opdef.core.meta import Shape, format_shape, unify_shapes
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import NN_DTYPES, ImageSize, Padding, Pair, Sliding, fixed_window, margins, pair, slides


class Conv2d(Sliding, type="conv2d"):
    """Filters slid over a batch of images, without flipping. Half precision accumulates in float32."""

    X = Input("N C H W", dtypes=NN_DTYPES)
    Filter = Input("O I KH KW", dtypes=NN_DTYPES, doc="I is C divided by `groups`.")
    Bias = Input("O", dtypes=NN_DTYPES, optional=True)
    Out = Output()
    groups: int = Attr(1, ge=1, doc="The channels form this many groups, each with its own filters.")


def _check_groups(channels: DimLike, groups: int) -> None:
    if provably_differ(channels % groups, 0):
        raise InvalidArgumentError(f"the first dim of Filter, {channels}, is not a multiple of groups, {groups}")


@infer_shape(Conv2d)
def infer_conv2d(
    X: TensorMeta, Filter: TensorMeta, Bias: TensorMeta | None, *, groups: int, **sliding: Any
) -> TensorMeta:
    _check_groups(Filter.shape[0], groups)
    if provably_differ(X.shape[1], Filter.shape[1] * groups):
        raise InvalidArgumentError(
            f"X has {X.shape[1]} channels, but Filter {format_shape(Filter.shape)} with groups={groups} "
            f"takes {Filter.shape[1] * groups}"
        )
    rows, columns = slides(X.shape, fixed_window(Filter.shape[2:], "Filter"), **sliding)
    return TensorMeta((X.shape[0], Filter.shape[0], rows.steps, columns.steps), X.dtype)


def _filter_matrices(filters: Operand, groups: int) -> Operand:
    first, second, height, width = filters.shape
    return ops.reshape(widened(filters), (groups, first // groups, second * height * width))


def _plus_bias(images: Operand, bias: Operand | None) -> Operand:
    return images if bias is None else images + bias[:, None, None]


@composite(Conv2d)
def conv2d(X: Operand, Filter: Operand, Bias: Operand | None, *, groups: int, **sliding: Any) -> Operand:
    matrices = _filter_matrices(Filter, groups)
    windows = ops.unfold2d(widened(X), window=Filter.shape[2:], **sliding)
    batch, *_, height, width = windows.shape
    products = matrices @ ops.reshape(windows, (batch, groups, matrices.shape[2], height * width))
    return _plus_bias(ops.reshape(products, (batch, Filter.shape[0], height, width)), Bias).astype(X.dtype)


@samples(Conv2d)
def conv2d_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 2, 3), "Filter": draw(2, 3, 1, 1)}
    yield {"X": draw(2, 2, 5, 4), "Filter": draw(3, 2, 3, 2), "Bias": draw(3), "stride": (2, 1), "padding": 1}
    yield {"X": draw(1, 4, 5, 4), "Filter": draw(6, 2, 2, 2), "groups": 2, "dilation": 2, "padding": (0, 1, 2, 0)}
    yield {"X": draw(1, 3, 4, 5), "Filter": draw(3, 1, 3, 3), "groups": 3, "stride": 2, "padding": "same"}
    yield {"X": draw(0, 2, 3, 3), "Filter": draw(1, 2, 2, 2), "padding": "valid"}


class Conv2dTranspose(Sliding, type="conv2d_transpose"):
    """The adjoint of `conv2d` with the same filters and attrs, which enlarges images by `stride`."""

    X = Input("N C H W", dtypes=NN_DTYPES)
    Filter = Input("C I KH KW", dtypes=NN_DTYPES, doc="The result has I times `groups` channels.")
    Bias = Input("O", dtypes=NN_DTYPES, optional=True)
    Out = Output()
    groups: int = Attr(1, ge=1)
    size: ImageSize | None = Attr(
        None,
        keyword_only=True,
        doc="The result's height and width, one of the sizes that `conv2d` takes to X's. By default the smallest, "
        'or X\'s times `stride` for "same".',
    )


def transposed_size(shape: Shape, window: Shape, stride: Pair, padding: Padding, dilation: Pair) -> Shape:
    return tuple(
        steps * step if margin is None else (steps - 1) * step + (taps - 1) * gap + 1 - sum(margin)
        for steps, taps, step, gap, margin in zip(
            shape[-2:], window, pair(stride), pair(dilation), margins(padding), strict=True
        )
    )


@infer_shape(Conv2dTranspose)
def infer_conv2d_transpose(
    X: TensorMeta, Filter: TensorMeta, Bias: TensorMeta | None, *, groups: int, size: Shape | None, **sliding: Any
) -> TensorMeta:
    _check_groups(Filter.shape[0], groups)
    channels, window = Filter.shape[1] * groups, fixed_window(Filter.shape[2:], "Filter")
    if Bias is not None and provably_differ(Bias.shape[0], channels):
        raise InvalidArgumentError(f"Bias must have shape [{channels}], not {format_shape(Bias.shape)}")
    size = size or transposed_size(X.shape, window, **sliding)
    if any(bounds(dim)[1] < 0 for dim in size):
        raise InvalidArgumentError(f"the result would have the negative size {format_shape(size)}")
    steps = tuple(slide.steps for slide in slides(size, window, **sliding))
    if unify_shapes(steps, X.shape[2:]) is None:
        raise InvalidArgumentError(
            f"conv2d takes size {format_shape(size)} to {format_shape(steps)}, not to X's {format_shape(X.shape[2:])}"
        )
    return TensorMeta((X.shape[0], channels, *size), X.dtype)


@composite(Conv2dTranspose)
def conv2d_transpose(
    X: Operand, Filter: Operand, Bias: Operand | None, *, groups: int, size: Shape | None, **sliding: Any
) -> Operand:
    matrices, window = _filter_matrices(Filter, groups), Filter.shape[2:]
    batch, _, height, width = X.shape
    products = matrices.mT @ ops.reshape(widened(X), (batch, groups, matrices.shape[1], height * width))
    windows = ops.reshape(products, (batch, Filter.shape[1] * groups, *window, height, width))
    rows, columns = size or transposed_size(X.shape, window, **sliding)
    return _plus_bias(ops.fold2d(windows, size=(rows, columns), **sliding), Bias).astype(X.dtype)


@samples(Conv2dTranspose)
def conv2d_transpose_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 2, 3), "Filter": draw(3, 2, 2, 2), "Bias": draw(2), "stride": 2}
    yield {"X": draw(1, 2, 3, 2), "Filter": draw(2, 1, 3, 2), "stride": (2, 3), "padding": (1, 0), "size": (6, 7)}
    yield {"X": draw(1, 4, 2, 2), "Filter": draw(4, 3, 2, 2), "groups": 2, "dilation": 2, "padding": "same"}
    yield {"X": draw(0, 2, 3, 3), "Filter": draw(2, 1, 2, 2), "padding": "valid"}
