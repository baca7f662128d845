"""The ufuncs of `scipy.special` that are no single op. They are named by text, which does not import SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable

from opdef import ops
from opdef.core.operand import Operand
from opdef.transforms.numpy_api.table import serves

serves("scipy.special.psi")(lambda z: ops.digamma(z))
serves("scipy.special.log1p")(lambda x: ops.log1p(x))
serves("scipy.special.expm1")(lambda x: ops.expm1(x))
serves("scipy.special.log_expit")(lambda x: -ops.softplus(-x))
serves("scipy.special.ndtr")(lambda x: ops.erfc(x * -math.sqrt(0.5)) / 2)


@serves("scipy.special.logit")
def logit(x: Operand) -> Operand:
    # Near a half, the logarithm of the odds would lose its digits.
    is_central = abs(x - 0.5) < 0.2
    central, outer = ops.where(is_central, x, 0.5), ops.where(is_central, 0.5, x)
    return ops.where(is_central, 2 * ops.arctanh(2 * central - 1), ops.log(outer) - ops.log1p(-outer))


def _times(x: Operand, logarithm: Callable[[Operand], Operand], y: Operand, pole: float) -> Operand:
    """0 where `x` is, even if the logarithm has no finite value."""
    is_lost = (x == 0) & ((y.real <= pole) & (y.imag == 0) | ops.isinf(y))
    return x * logarithm(ops.where(is_lost, pole + 1, y))


serves("scipy.special.xlogy")(lambda x, y: _times(x, ops.log, y, 0))
serves("scipy.special.xlog1py")(lambda x, y: _times(x, ops.log1p, y, -1))
serves("scipy.special.entr")(lambda x: ops.where(x < 0, -math.inf, -_times(x, ops.log, abs(x), 0)))
