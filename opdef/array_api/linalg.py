"""The standard's extension for linear algebra."""

from __future__ import annotations

import numpy as np

from opdef.array_api.adapting import one_as, several_as
from opdef.core.operand import Operand

cholesky = one_as(np.linalg.cholesky)
cross = one_as(np.linalg.cross)
det = one_as(np.linalg.det)
diagonal = one_as(np.linalg.diagonal)
eig = several_as(np.linalg.eig)
eigh = several_as(np.linalg.eigh)
eigvals = one_as(np.linalg.eigvals)
eigvalsh = one_as(np.linalg.eigvalsh)
inv = one_as(np.linalg.inv)
matmul = one_as(np.linalg.matmul)
matrix_norm = one_as(np.linalg.matrix_norm)
matrix_power = one_as(np.linalg.matrix_power)
matrix_rank = one_as(np.linalg.matrix_rank)
matrix_transpose = one_as(np.linalg.matrix_transpose)
outer = one_as(np.linalg.outer)
qr = several_as(np.linalg.qr)
slogdet = several_as(np.linalg.slogdet)
solve = one_as(np.linalg.solve)
svd = several_as(np.linalg.svd)
svdvals = one_as(np.linalg.svdvals)
tensordot = one_as(np.linalg.tensordot)
trace = one_as(np.linalg.trace)
vecdot = one_as(np.linalg.vecdot)
vector_norm = one_as(np.linalg.vector_norm)


def pinv(x: Operand, /, *, rtol: float | None = None) -> Operand:
    return one_as(np.linalg.pinv)(x, rtol=rtol)
