"""Folds the transposes that a matrix product reads into the product itself."""

from opdef import INEXACT, Attr, Input, KernelContext, Operand, OpMaker, Output, TensorMeta, infer_shape, kernel
from opdef.extend import Array, Combine, Labels, PlannedOp, axis_rule, broadcast_shapes, plan_only, rewrite
from opdef.ops.linalg.matmul import Matmul
from opdef.ops.math.accumulation import matrix_product
from opdef.ops.shape.transpose import Transpose, permutation


@plan_only("transposed_matmul")
class TransposedMatmul(OpMaker):
    X = Input("... A B", dtypes=INEXACT)
    Y = Input("... C D", dtypes=INEXACT)
    Out = Output("... A D")
    transpose_x: bool = Attr()
    transpose_y: bool = Attr()


@infer_shape(TransposedMatmul)
def infer_transposed_matmul(X: TensorMeta, Y: TensorMeta, *, transpose_x: bool, transpose_y: bool) -> TensorMeta:
    rows, columns = X.shape[-1 if transpose_x else -2], Y.shape[-2 if transpose_y else -1]
    return TensorMeta((*broadcast_shapes(X.shape[:-2], Y.shape[:-2]), rows, columns), X.dtype)


@axis_rule(TransposedMatmul)
def transposed_matmul_labels(X: TensorMeta, Y: TensorMeta, *, transpose_x: bool, transpose_y: bool) -> Labels:
    x, y = "k m" if transpose_x else "m k", "n k" if transpose_y else "k n"
    return Labels(X=f"... {x}", Y=f"... {y}", Out="... m n", combine=Combine("sum"), broadcasts=True)


@kernel(TransposedMatmul, backend="any")
def transposed_matmul(ctx: KernelContext, X: Array, Y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    return matrix_product(ctx, X.mT if transpose_x else X, Y.mT if transpose_y else Y)


@rewrite(Matmul)
def fold_transposes(op: PlannedOp) -> Operand | None:
    x, y = _before_swap(op, op.X), _before_swap(op, op.Y)
    if (x is op.X and y is op.Y) or min(x.ndim, y.ndim) < 2 or x.dtype not in INEXACT:
        return None
    product: Operand = TransposedMatmul.call(x, y, x is not op.X, y is not op.Y)
    return product


def _before_swap(op: PlannedOp, value: Operand) -> Operand:
    """What `value` is the `.mT` of, or else `value` itself."""
    rank, transpose = value.ndim, op.source(value, Transpose)
    swap = (*range(rank - 2), rank - 1, rank - 2)
    before: Operand = transpose.X if transpose and permutation(transpose.axes, rank) == swap else value
    return before
