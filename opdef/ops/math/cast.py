"""Conversion between dtypes."""

from opdef import (
    Attr,
    DTypeAttr,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    OpMaker,
    Output,
    TensorMeta,
    infer_shape,
    kernel,
)
from opdef.extend import BOOL, Array, DType, Gradients, is_complex


class Cast(OpMaker, type="cast", linear_in=["X"]):
    """The input in another dtype. Floats are truncated to integers; complex to real is refused."""

    X = Input("...")
    Out = Output("...")
    dtype: DTypeAttr = Attr()


@infer_shape(Cast)
def infer_cast(X: TensorMeta, *, dtype: DType) -> TensorMeta:
    if is_complex(X.dtype) and not is_complex(dtype) and dtype not in BOOL:
        raise InvalidArgumentError(f"casting {X.dtype} to {dtype} would drop the imaginary part; use ops.real first")
    return TensorMeta(X.shape, dtype)


@kernel(Cast, backend="any")
def cast(ctx: KernelContext, X: Array, *, dtype: DType) -> Array:
    if dtype in BOOL and is_complex(ctx.dtype_of(X)):
        return X != 0
    converted = ctx.astype(X, dtype)
    return ctx.xp.asarray(X, copy=True) if converted is X else converted


class CastGradOpMaker(GradOpMaker, op=Cast):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": op.grad("Out")}
