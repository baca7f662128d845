"""Two-dimensional convolution and its transpose."""

import math
from collections.abc import Mapping
from typing import Any

from opdef import (
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    Operand,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import (
    DimLike,
    Gradients,
    Labels,
    Samples,
    Shape,
    axis_rule,
    bounds,
    format_shape,
    provably_differ,
    unify_shapes,
)
from opdef.ops.math.reduction import widened
from opdef.ops.nn.windows import NN_DTYPES, ImageSize, Padding, Pair, Sliding, fixed_window, margins, pair, slides


class Conv2d(Sliding, type="conv2d"):
    """The 2-D convolution of a batch of images. The filters are not flipped, as is usual in neural networks.

    Half precision accumulates in float32.
    """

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


def _image_matrices(images: Operand, groups: int) -> Operand:
    batch, channels, height, width = images.shape
    return ops.reshape(widened(images), (batch, groups, channels // groups, height * width))


def _window_matrices(images: Operand, filters: Shape, groups: int, sliding: Mapping[str, Any]) -> Operand:
    """For each image and group, one window in each column."""
    windows = ops.unfold2d(widened(images), window=fixed_window(filters[2:], "Filter"), **sliding)
    return ops.reshape(windows, (images.shape[0], groups, math.prod(filters[1:]), math.prod(windows.shape[-2:])))


def _plus_bias(images: Operand, bias: Operand | None) -> Operand:
    return images if bias is None else images + bias[:, None, None]


@composite(Conv2d)
def conv2d(X: Operand, Filter: Operand, Bias: Operand | None, *, groups: int, **sliding: Any) -> Operand:
    rows, columns = slides(X.shape, Filter.shape[2:], **sliding)
    products = _filter_matrices(Filter, groups) @ _window_matrices(X, Filter.shape, groups, sliding)
    images = ops.reshape(products, (X.shape[0], Filter.shape[0], rows.steps, columns.steps))
    return _plus_bias(images, Bias).astype(X.dtype)


def _filter_gradient(large: Operand, small: Operand, shape: Shape, groups: int, sliding: Mapping[str, Any]) -> Operand:
    """The gradient of `sum(conv2d(large, filters) * small)` with respect to the filters."""
    products = _image_matrices(small, groups) @ _window_matrices(large, shape, groups, sliding).mT
    return ops.reshape(ops.sum(products, 0), shape)


def _sliding_of(op: ForwardOp) -> dict[str, Any]:
    return {"stride": op.stride, "padding": op.padding, "dilation": op.dilation}


def _image_gradient(grad: Operand, filters: Operand, size: Shape, groups: int, sliding: Mapping[str, Any]) -> Operand:
    """With a stride of 1, the adjoint is a convolution too, with mirrored filters, and has the faster kernel."""
    both = slides(size, filters.shape[2:], **sliding)
    if any(one.stride > 1 or one.before + one.after >= one.reach for one in both):
        return ops.conv2d_transpose(grad, filters, groups=groups, size=(size[0], size[1]), **sliding)
    outputs, inputs, *window = filters.shape
    grouped = ops.reshape(filters[..., ::-1, ::-1], (groups, outputs // groups, inputs, *window))
    mirrored = ops.reshape(ops.transpose(grouped, (0, 2, 1, 3, 4)), (groups * inputs, outputs // groups, *window))
    padding: Any = tuple(one.reach - 1 - side for one in both for side in (one.before, one.after))
    return ops.conv2d(grad, mirrored, None, 1, padding, sliding["dilation"], groups)


class Conv2dGradOpMaker(GradOpMaker, op=Conv2d):
    def apply(self, op: ForwardOp) -> Gradients:
        grad, how = op.grad("Out"), (op.groups, _sliding_of(op))
        return {
            "X": _image_gradient(grad, op.Filter, op.X.shape[2:], *how) if op.needs("X") else None,
            "Filter": _filter_gradient(op.X, grad, op.Filter.shape, *how) if op.needs("Filter") else None,
            "Bias": ops.sum(grad, (0, 2, 3)) if op.needs("Bias") else None,
        }


@samples(Conv2d)
def conv2d_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 2, 3), "Filter": draw(2, 3, 1, 1)}
    yield {"X": draw(2, 2, 5, 4), "Filter": draw(3, 2, 3, 2), "Bias": draw(3), "stride": (2, 1), "padding": 1}
    yield {"X": draw(1, 4, 5, 4), "Filter": draw(6, 2, 2, 2), "groups": 2, "dilation": 2, "padding": (0, 1, 2, 0)}
    yield {"X": draw(1, 3, 4, 5), "Filter": draw(3, 1, 3, 3), "groups": 3, "stride": 2, "padding": "same"}
    yield {"X": draw(1, 4, 3, 4), "Filter": draw(2, 2, 2, 3), "groups": 2, "padding": 2}
    yield {"X": draw(0, 2, 3, 3), "Filter": draw(1, 2, 2, 2), "padding": "valid"}


class Conv2dTranspose(Sliding, type="conv2d_transpose"):
    """The transposed convolution, which enlarges images by `stride`.

    It is the adjoint of `conv2d` with the same filters and attrs.
    """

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


@axis_rule(Conv2d)
@axis_rule(Conv2dTranspose)
def conv2d_labels(X: TensorMeta, Filter: TensorMeta, Bias: TensorMeta | None, **_: Any) -> Labels:
    return Labels(X="n _ _ _", Out="n _ _ _")


@composite(Conv2dTranspose)
def conv2d_transpose(
    X: Operand, Filter: Operand, Bias: Operand | None, *, groups: int, size: Shape | None, **sliding: Any
) -> Operand:
    (batch, _, height, width), window = X.shape, Filter.shape[2:]
    products = _filter_matrices(Filter, groups).mT @ _image_matrices(X, groups)
    windows = ops.reshape(products, (batch, Filter.shape[1] * groups, *window, height, width))
    rows, columns = size or transposed_size(X.shape, window, **sliding)
    return _plus_bias(ops.fold2d(windows, size=(rows, columns), **sliding), Bias).astype(X.dtype)


class Conv2dTransposeGradOpMaker(GradOpMaker, op=Conv2dTranspose):
    def apply(self, op: ForwardOp) -> Gradients:
        grad, sliding = op.grad("Out"), _sliding_of(op)
        return {
            "X": ops.conv2d(grad, op.Filter, groups=op.groups, **sliding),
            "Filter": _filter_gradient(grad, op.X, op.Filter.shape, op.groups, sliding),
            "Bias": ops.sum(grad, (0, 2, 3)) if op.needs("Bias") else None,
        }


@samples(Conv2dTranspose)
def conv2d_transpose_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3, 2, 3), "Filter": draw(3, 2, 2, 2), "Bias": draw(2), "stride": 2}
    yield {"X": draw(1, 2, 3, 2), "Filter": draw(2, 1, 3, 2), "stride": (2, 3), "padding": (1, 0), "size": (6, 7)}
    yield {"X": draw(1, 4, 2, 2), "Filter": draw(4, 3, 2, 2), "groups": 2, "dilation": 2, "padding": "same"}
    yield {"X": draw(0, 2, 3, 3), "Filter": draw(2, 1, 2, 2), "padding": "valid"}
