"""Products, diagonals and linear systems."""

from __future__ import annotations

import string
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from opdef import ops
from opdef.core.dims import product
from opdef.core.dtypes import is_complex
from opdef.core.errors import UnimplementedError
from opdef.core.meta import TensorMeta, is_concrete, normalize_axis, unify_shapes
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Tensors, reads, twin, writes
from opdef.interop.paddle.table.shape import read_flatten
from opdef.ops.linalg.einsum import Einsum
from opdef.ops.linalg.subscripts import distinct, read_equation

if TYPE_CHECKING:
    from opdef.interop.paddle.writer import Writer

twin("kron", inputs="X Y")
twin("dot", inputs="X Y")
twin("fill_diagonal_tensor", inputs="X Y", offset=np.int64(0), dim1=0, dim2=1)
twin("diagonal", inputs="Input", offset=0, axis1=0, axis2=1)
twin("diag_embed", inputs="Input", offset=0, dim1=-2, dim2=-1)
twin("inv", "inverse", inputs="Input", outputs="Output")
twin("matmul", "bmm", inputs="X Y")
twin("matmul", "mv", inputs="X Vec")


@writes("dot", "dot")
def write_dot(out: Writer, X: Operand, Y: Operand) -> Any:
    if 0 in (X.shape[-1], Y.shape[-1]):
        return ops.zeros(*out.result)
    if X.ndim <= 2:
        return out.finish("dot", {"X": X, "Y": Y})
    rows = (ops.reshape(one, (product(one.shape[:-1]), one.shape[-1])) for one in (X, Y))
    return ops.reshape(ops.dot(*rows), out.result.shape)


@reads("einsum", "einsum")
def read_einsum(Operands: Tensors, *, equation: str) -> Operand:
    return ops.einsum(equation, *Operands)


@writes("einsum", "matmul_v2 einsum")
def write_einsum(out: Writer, X: Tensors, *, subscripts: str) -> Any:
    """With symbolic dims, of one or two operands that repeat no letter."""
    if all(is_concrete(x.shape) for x in X):
        return Einsum.schema.composite(X, subscripts=subscripts)  # type: ignore[misc]
    equation = read_equation(subscripts, [x.shape for x in X])
    if len(X) > 2 or any(letters != distinct(letters) for letters in equation.inputs):
        raise UnimplementedError("with symbolic dims, the legacy op takes two operands that repeat no letter")
    spelling = str.maketrans(dict(zip(equation.sizes, string.ascii_lowercase, strict=False)))
    operands = [ops.broadcast_to(x, equation.shape_of(one)) for x, one in zip(X, equation.inputs, strict=True)]
    outputs = {slot: [out.temporary(x.meta) for x in X] for slot in ("InnerCache", "XShape")}
    result, text = out.temporary(out.result), f"{','.join(equation.inputs)}->{equation.output}"
    out.append("einsum", {"Operands": operands}, {"Out": result, **outputs}, equation=text.translate(spelling))
    return result


@writes("fill_diagonal_tensor", "fill_diagonal_tensor")
def write_fill_diagonal(out: Writer, X: Operand, Y: Operand, *, offset: int, dim1: int, dim2: int) -> Any:
    # Paddle hangs on a negative dim.
    dim1, dim2 = normalize_axis(dim1, X.ndim), normalize_axis(dim2, X.ndim)
    if 0 in Y.shape:
        return X
    return out.finish("fill_diagonal_tensor", {"X": X, "Y": Y}, offset=np.int64(offset), dim1=dim1, dim2=dim2)


@writes("inv", "inverse")
def write_inv(out: Writer, X: Operand) -> Any:
    if not is_complex(X.dtype):
        return out.finish("inverse", {"Input": X}, "Output")
    # Paddle inverts only real matrices, and this real one multiplies as X does.
    real = ops.concat([ops.concat([X.real, -X.imag], -1), ops.concat([X.imag, X.real], -1)], -2)
    columns = ops.inv(real)[..., : X.shape[-1]]
    return ops.complex(columns[..., : X.shape[-1], :], columns[..., X.shape[-1] :, :])


def _swapped(x: Operand, wanted: bool) -> Operand:
    return x.mT if wanted and x.ndim > 1 else x


@reads("matmul_v2", "matmul")
def read_matmul_v2(X: Operand, Y: Operand, *, trans_x: bool = False, trans_y: bool = False) -> Operand:
    return _swapped(X, trans_x) @ _swapped(Y, trans_y)


@reads("matmul", "matmul")
def read_matmul(
    X: Operand,
    Y: Operand,
    *,
    transpose_X: bool = False,
    transpose_Y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Operand:
    if (transpose_X and X.ndim == 1) or (transpose_Y and Y.ndim == 1):
        raise UnimplementedError("transposing a vector is not supported")
    result = read_matmul_v2(X, Y, trans_x=transpose_X, trans_y=transpose_Y)
    return result if alpha == 1 else result * alpha


@reads("mul", "matmul")
def read_mul(X: Operand, Y: Operand, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Operand:
    if (X.ndim, Y.ndim, x_num_col_dims, y_num_col_dims) == (2, 2, 1, 1):
        return X @ Y
    matrix = read_flatten(X, axis=x_num_col_dims) @ read_flatten(Y, axis=y_num_col_dims)
    return ops.reshape(matrix, X.shape[:x_num_col_dims] + Y.shape[y_num_col_dims:])


@writes("matmul", "matmul_v2")
def write_matmul(out: Writer, X: Operand, Y: Operand) -> Any:
    return out.finish("matmul_v2", {"X": X, "Y": Y}, trans_x=False, trans_y=False)


@reads("trace", "trace")
def read_trace(
    Input: Operand, *, offset: int = 0, axis1: int = 0, axis2: int = 1, dim1: int | None = None, dim2: int | None = None
) -> Operand:
    # Paddle 1.8 has `dim1` and `dim2`.
    return ops.trace(Input, offset, axis1 if dim1 is None else dim1, axis2 if dim2 is None else dim2, Input.dtype)


@reads("diag_v2", "diag_embed diagonal")
def read_diag(X: Operand, *, offset: int = 0, padding_value: float = 0.0) -> Operand:
    if X.ndim > 1:
        return ops.diag(X, offset)
    matrix = ops.diag(ops.reshape(X, -1), offset)
    if not padding_value:
        return matrix
    with np.errstate(invalid="raise", over="ignore"):
        padding = np.array(padding_value).astype(X.dtype)
    return ops.where(ops.eye(matrix.shape[0], k=offset, dtype="bool"), matrix, padding)


@reads("tril_triu", "tril triu")
def read_tril_triu(X: Operand, *, diagonal: int = 0, lower: bool = False) -> Operand:
    return ops.tril(X, diagonal) if lower else ops.triu(X, diagonal)


@writes("tril", "tril_triu")
def write_tril(out: Writer, X: Operand, *, k: int) -> Any:
    return out.finish("tril_triu", {"X": X}, diagonal=k, lower=True)


@writes("triu", "tril_triu")
def write_triu(out: Writer, X: Operand, *, k: int) -> Any:
    return out.finish("tril_triu", {"X": X}, diagonal=k, lower=False)


@writes("hermitian", "tril_triu")
def write_hermitian(out: Writer, X: Operand, *, UPLO: str) -> Operand:
    strict = ops.tril(X, -1) if UPLO == "L" else ops.triu(X, 1)
    return strict + strict.mH + ops.tril(ops.triu(X.real))


@writes("hermitian_grad", "tril_triu")
def write_hermitian_grad(out: Writer, Out_GRAD: Operand, *, UPLO: str) -> Operand:
    both = Out_GRAD + Out_GRAD.mH
    return (ops.tril(both, -1) if UPLO == "L" else ops.triu(both, 1)) + ops.tril(ops.triu(Out_GRAD.real))


@reads("solve", "solve")
def read_solve(X: Operand, Y: Operand) -> Operand:
    """A right side with the shape of `X` less its last dim is a batch of vectors."""
    if Y.ndim > 1 and unify_shapes(Y.shape, X.shape[:-1]) is not None:
        if not is_concrete(Y.shape):
            raise UnimplementedError("with symbolic dims, Y could be matrices or a batch of vectors")
        return ops.solve(X, Y[..., None])[..., 0]
    return ops.solve(X, Y)


def _solved(out: Writer, legacy: str, x: Operand, y: Operand, **attrs: Any) -> Operand:
    """With both sides in the result's batch shape, Paddle cannot take matrices for vectors."""
    columns = y[:, None] if y.ndim == 1 else y
    shape = (*out.result.shape, 1) if y.ndim == 1 else out.result.shape
    inputs = {"X": ops.broadcast_to(x, shape[:-2] + x.shape[-2:]), "Y": ops.broadcast_to(columns, shape)}
    solution = out.op(legacy, inputs, TensorMeta(shape, x.dtype), **attrs)
    return solution[..., 0] if y.ndim == 1 else solution


@writes("solve", "solve")
def write_solve(out: Writer, X: Operand, Y: Operand) -> Operand:
    return _solved(out, "solve", X, Y)


@reads("triangular_solve", "solve_triangular")
def read_triangular_solve(
    X: Operand, Y: Operand, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Operand:
    return ops.solve_triangular(X, Y, "T" if transpose else "N", not upper, unitriangular)


@writes("solve_triangular", "triangular_solve")
def write_solve_triangular(
    out: Writer, X: Operand, Y: Operand, *, trans: Any, lower: bool, unit_diagonal: bool
) -> Operand:
    x, plain = X.conj() if trans in (2, "C") else X, trans in (0, "N")
    attrs = {"upper": lower != plain, "transpose": False, "unitriangular": unit_diagonal}
    return _solved(out, "triangular_solve", x if plain else x.mT, Y, **attrs)
