"""Sliding windows over images, from which convolution and pooling and all their gradients follow."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from opdef import (
    FLOATING,
    Attr,
    DimAttr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    UnimplementedError,
    infer_shape,
    kernel,
    max_dim,
    samples,
)
from opdef.extend import (
    HALF,
    Array,
    Deferred,
    DimLike,
    Gradients,
    Labels,
    Samples,
    Shape,
    as_shape,
    axis_rule,
    bounds,
    format_shape,
    unify_shapes,
)
from opdef.ops.math.accumulation import accumulable

NN_DTYPES = HALF + FLOATING

Count: TypeAlias = Annotated[int, Deferred("Field", ge=1)]
Cells: TypeAlias = Annotated[int, Deferred("Field", ge=0)]
Pair: TypeAlias = Count | tuple[Count, Count]
Padding: TypeAlias = Cells | tuple[Cells, Cells] | tuple[Cells, Cells, Cells, Cells] | Literal["valid", "same"]
ImageSize: TypeAlias = tuple[DimAttr, DimAttr]

PADDING_DOC = (
    'One number, (rows, columns) or (top, bottom, left, right). "valid" is 0. "same" gives ceil(size / stride) '
    "windows, with the odd cell at the end."
)


def pair(value: Any) -> tuple[Any, Any]:
    return value if isinstance(value, tuple) else (value, value)


def margins(padding: Padding) -> tuple[tuple[int, int] | None, ...]:
    """The cells before and after the rows, then the columns; None where they depend on the image's size."""
    if isinstance(padding, str):
        return (None, None) if padding == "same" else margins(0)
    sides = pair(padding)
    return (sides[:2], sides[2:]) if len(sides) > 2 else tuple((side, side) for side in sides)


class Slide(NamedTuple):
    """How a window moves along one dim of an image. The sizes are ints in a kernel, and else may be dims."""

    size: Any
    taps: int
    stride: int
    dilation: int
    before: Any
    after: Any
    steps: Any

    def cells(self, tap: int) -> slice:
        """The cells of the padded dim that one tap of the window visits."""
        first = tap * self.dilation
        return slice(first, first + (self.steps - 1) * self.stride + 1, self.stride)

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded_size(self) -> Any:
        return self.before + self.size + self.after

    @property
    def image(self) -> slice:
        """Where the image lies in the padded dim."""
        return slice(self.before, self.before + self.size)


def slides(size: Shape, window: Pair, stride: Pair, padding: Padding, dilation: Pair) -> tuple[Slide, Slide]:
    """The slides down and across images whose last two dims are those of `size`."""
    found = []
    for cells, taps, step, gap, margin in zip(
        size[-2:], pair(window), pair(stride), pair(dilation), margins(padding), strict=True
    ):
        reach = (taps - 1) * gap + 1
        sides: tuple[DimLike, DimLike]
        if margin is None:
            steps = (cells + step - 1) // step
            total = max_dim((steps - 1) * step + reach - cells, 0)
            sides = total // 2, total - total // 2
        else:
            steps, sides = (cells + sum(margin) - reach) // step + 1, margin
        if bounds(steps)[1] < 1:
            raise InvalidArgumentError(
                f"a window of {format_shape(pair(window))} with dilation {dilation} and padding {padding!r} "
                f"does not fit in an image of {format_shape(size[-2:])}"
            )
        found.append(Slide(cells, taps, step, gap, *sides, steps))
    return found[0], found[1]


def _taps(rows: Slide, columns: Slide) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each cell of the window, its index among the windows and in the padded image."""
    for i in range(rows.taps):
        for j in range(columns.taps):
            yield (..., i, j, slice(None), slice(None)), (..., rows.cells(i), columns.cells(j))


def image_by_image(X: TensorMeta, **_: Any) -> Labels:
    """The axis rule of an op that makes an image from each image."""
    return Labels(X="... _ _", Out="... _ _")


class Sliding(OpMaker):
    stride: Pair = Attr(1)
    padding: Padding = Attr(0, doc=PADDING_DOC)
    dilation: Pair = Attr(1, doc="The distance between a window's cells.")


class Unfold2d(Sliding, type="unfold2d"):
    """Every window of some images, as [..., window height, window width, steps down, steps across]."""

    X = Input("*S H W", dtypes=NN_DTYPES)
    Out = Output()
    window: Pair = Attr(keyword_only=True)
    fill: float = Attr(0.0, keyword_only=True, doc="The value of the padding.")


@infer_shape(Unfold2d)
def infer_unfold2d(X: TensorMeta, *, fill: float, **sliding: Any) -> TensorMeta:
    rows, columns = slides(X.shape, **sliding)
    return TensorMeta((*X.shape[:-2], rows.taps, columns.taps, rows.steps, columns.steps), X.dtype)


@axis_rule(Unfold2d)
def unfold2d_labels(X: TensorMeta, **_: Any) -> Labels:
    return Labels(X="... _ _", Out="... _ _ _ _")


@kernel(Unfold2d, backend="any")
def unfold2d(ctx: KernelContext, X: Array, *, fill: float, **sliding: Any) -> Array:
    rows, columns = slides(X.shape, **sliding)
    padded = ctx.xp.full((*X.shape[:-2], rows.padded_size, columns.padded_size), fill, dtype=X.dtype, device=ctx.device)
    padded[..., rows.image, columns.image] = X
    out = ctx.xp.empty((*X.shape[:-2], *ctx.out.shape[-4:]), dtype=X.dtype, device=ctx.device)
    for tap, cells in _taps(rows, columns):
        out[tap] = padded[cells]
    return out


class Unfold2dGradOpMaker(GradOpMaker, op=Unfold2d):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Fold2d.call(op.grad("Out"), op.stride, op.padding, op.dilation, size=op.X.shape[-2:])}


@samples(Unfold2d)
def unfold2d_samples(draw: Draw) -> Samples:
    yield {"X": draw(3, 4), "window": 2}
    yield {"X": draw(2, 5, 4), "window": (3, 2), "stride": (2, 1), "padding": (1, 0, 2, 1), "fill": 0.5}
    yield {"X": draw(0, 2, 4, 5), "window": 2, "stride": 2, "padding": "same", "dilation": 2}


class Fold2d(Sliding, type="fold2d", linear_in=["X"]):
    """Images in which each cell is the sum of the windows that cover it: the adjoint of `unfold2d`."""

    X = Input("*S KH KW OH OW", dtypes=NN_DTYPES)
    Out = Output()
    size: ImageSize = Attr(keyword_only=True, doc="The images' height and width.")


def fixed_window(window: Shape, slot: str) -> tuple[int, int]:
    height, width = window
    if not (isinstance(height, int) and isinstance(width, int)):
        raise UnimplementedError(f"the window of {slot} must have a known size, not {format_shape(window)}")
    if not height or not width:
        raise InvalidArgumentError(f"the window of {slot} is empty: {format_shape(window)}")
    return height, width


@infer_shape(Fold2d)
def infer_fold2d(X: TensorMeta, *, size: Shape, **sliding: Any) -> TensorMeta:
    steps = tuple(slide.steps for slide in slides(as_shape(size), fixed_window(X.shape[-4:-2], "X"), **sliding))
    if -1 in size or unify_shapes(steps, X.shape[-2:]) is None:
        raise InvalidArgumentError(
            f"size {format_shape(size)} has {format_shape(steps)} windows, but X has {format_shape(X.shape[-2:])}"
        )
    return TensorMeta((*X.shape[:-4], *size), X.dtype)


@axis_rule(Fold2d)
def fold2d_labels(X: TensorMeta, **_: Any) -> Labels:
    return Labels(X="... _ _ _ _", Out="... _ _")


@kernel(Fold2d, backend="any")
def fold2d(ctx: KernelContext, X: Array, *, size: Shape, **sliding: Any) -> Array:
    rows, columns = slides(size, X.shape[-4:-2], **sliding)
    wide = accumulable(ctx, X, X.shape[-4] * X.shape[-3])
    padded = ctx.zeros((*X.shape[:-4], rows.padded_size, columns.padded_size), ctx.dtype_of(wide))
    for tap, cells in _taps(rows, columns):
        padded[cells] += wide[tap]
    return ctx.astype(padded[..., rows.image, columns.image], ctx.out.dtype)


class Fold2dGradOpMaker(GradOpMaker, op=Fold2d):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Unfold2d.call(op.grad("Out"), op.stride, op.padding, op.dilation, window=op.X.shape[-4:-2])}


@samples(Fold2d)
def fold2d_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 2, 2, 3), "size": (3, 4)}
    yield {"X": draw(2, 3, 2, 2, 6), "size": (5, 4), "stride": (2, 1), "padding": (1, 0, 2, 1)}
    yield {"X": draw(0, 2, 2, 2, 3), "size": (4, 5), "stride": 2, "padding": "same", "dilation": 2}
