"""`eig` on the GPU, where cuSOLVER has it. Elsewhere no kernel is registered, and the host takes over."""

from __future__ import annotations

import cupy
import cupyx.cusolver

from opdef.backends.gpu.namespace import unit_scaled
from opdef.core import Array, KernelContext, kernel
from opdef.ops.linalg.eig import Eig, eig


def cusolver_eig(ctx: KernelContext, X: Array) -> tuple[Array, Array]:
    if not ctx.out.size:
        return eig(ctx, X)
    scaled, scale = unit_scaled(X)
    values, vectors = eig(ctx, scaled)
    return values * scale, vectors


# Before version 14, CuPy does not know the routine's name.
if hasattr(cupy.linalg, "eig") and cupyx.cusolver.check_availability("geev"):
    kernel(Eig, backend="gpu")(cusolver_eig)
