"""Rules for `promote=`, by which integers become floats."""

import numpy as np

from opdef.extend import DIFFERENTIABLE, DType, common_dtype


def inexact_dtype(*dtypes: DType) -> DType:
    """As `numpy.exp` promotes: integers become the smallest float that holds them."""
    return common_dtype(*(d if d in DIFFERENTIABLE else common_dtype(d, np.dtype("float16")) for d in dtypes))


def quotient_dtype(*dtypes: DType) -> DType:
    """As `numpy.divide` promotes: integers alone give float64."""
    common = common_dtype(*dtypes)
    return common if common in DIFFERENTIABLE else np.dtype("float64")
