import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import run, with_spectrum
from tests.ops.linalg.derivatives import assert_derivatives


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives(rng, dtype, upper):
    assert_derivatives(
        rng,
        lambda x: ops.cholesky(x, upper=upper),
        lambda x: np.linalg.cholesky(x, upper=upper),
        with_spectrum(rng, [[1, 2, 3], [1, 1, 1]], dtype),
        hermitian=True,
    )


@pytest.mark.parametrize("bad", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[0, 0], [0, 0]]])
def test_the_matrix_that_is_not_positive_definite_is_named(bad):
    batch = np.tile(np.eye(2), (2, 3, 1, 1))
    batch[0, 0], batch[1, 1] = np.nan, bad
    with pytest.raises(opdef.InvalidArgumentError, match=r"cholesky: .* batch index \[1, 1\] is not positive definite"):
        run(ops.cholesky, batch)
