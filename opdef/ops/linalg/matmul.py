"""The matrix product."""

from opdef import ForwardOp, GradOpMaker, Input, KernelContext, OpMaker, Output, TensorMeta, kernel
from opdef.extend import BOOL, Array, Combine, Gradients, Labels, axis_rule, common_dtype
from opdef.ops.math.accumulation import matrix_product


class Matmul(
    OpMaker, type="matmul", numpy=["numpy.matmul", "numpy.linalg.matmul"], promote=common_dtype, linear_in=["X", "Y"]
):
    """The matrix product `x1 @ x2`. A 1-D operand is a row on the left and a column on the right."""

    X = Input("... M? K", arg="x1")
    Y = Input("... K N?", arg="x2")
    Out = Output("... M? N?")


@axis_rule(Matmul)
def matmul_labels(X: TensorMeta, Y: TensorMeta) -> Labels:
    m, n = "m" * (X.ndim > 1), "n" * (Y.ndim > 1)
    return Labels(X=f"... {m} k", Y=f"... k {n}", Out=f"... {m} {n}", combine=Combine("sum"), broadcasts=True)


@kernel(Matmul, backend="any")
def matmul(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.astype(matrix_product(ctx, ctx.widen(X), ctx.widen(Y)), ctx.out.dtype)


@kernel(Matmul, backend="any", dtypes=BOOL)
def boolean_matmul(ctx: KernelContext, X: Array, Y: Array) -> Array:
    return ctx.xp.matmul(ctx.astype(X, "float32"), ctx.astype(Y, "float32")) != 0


class MatmulGradOpMaker(GradOpMaker, op=Matmul):
    def apply(self, op: ForwardOp) -> Gradients:
        x, y, grad = op.X, op.Y, op.grad("Out")
        if op.Y.ndim == 1:
            y, grad = y[:, None], grad[..., None]
        if op.X.ndim == 1:
            x, grad = x[None], grad[..., None, :]
        x_grad = grad @ y.mH if op.needs("X") else None
        y_grad = x.mH @ grad if op.needs("Y") else None
        return {"X": x_grad, "Y": y_grad[..., 0] if y_grad is not None and op.Y.ndim == 1 else y_grad}
