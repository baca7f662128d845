"""`eig` for batches of small matrices."""

from __future__ import annotations

import numpy as np

from opdef.backends.cpu.small import Crossover, in_lanes, settle
from opdef.core import Array, KernelContext, kernel
from opdef.core.dtypes import real_dtype
from opdef.ops.linalg.eig import Eig, eig
from opdef.ops.linalg.spectrum import pivot_threshold

EIG = Crossover(real=48, complex=48, nanoseconds=300)


@kernel(Eig, when=lambda X: X.shape[-1] > 1 and EIG.admits(X))
def lanes_eig(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    size, given, real, wide = X.shape[-1], X.dtype, real_dtype(X.dtype), ctx.out.dtype
    results = np.empty(*ctx.out), np.empty(X.shape, wide)
    schur = [((size + 1, size + 1), given), ((size, size + 1), given), ((size,), given)]
    spaces = [*schur, ((size,), real), ((size,), real), ((size, size), wide), ((size,), wide)]
    marked = in_lanes("eig.eig", X.shape[:-2], [(X, 2)], results, spaces, (pivot_threshold(size),))
    settle(ctx, marked, eig, [(X, 2)], results)
    return results
