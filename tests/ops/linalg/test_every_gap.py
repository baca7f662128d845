"""Through a decomposition, a derivative is accurate and silent, however close two values are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.backends.lanes import COUNT
from tests.helpers import build, hermitian, with_spectrum


def by_eigh(x):
    w, v = ops.eigh(x)
    return (v * w[..., None, :] ** 2) @ v.mH


def by_eigh_generalized(x):
    w, v = ops.eigh_generalized(x, np.eye(3, dtype=x.dtype) / 2)
    return (v * w[..., None, :] ** 2) @ v.mH / 8


def by_eig(x):
    w, v = ops.eig(x)
    return (v * w[..., None, :] ** 2) @ ops.inv(v)


def by_svd(x):
    u, s, _ = ops.svd(x)
    return (u * s[..., None, :] ** 2) @ u.mH


def by_a_gradient(x):
    return opdef.gradients(ops.eigvalsh(x) ** 3 / 3, [x])[0]


@pytest.mark.parametrize(
    ("square", "batch"),
    [(square, ()) for square in (by_eigh, by_eigh_generalized, by_eig, by_svd, by_a_gradient)]
    # The tuned kernels of these two have the rule written out again.
    + [(square, (COUNT,)) for square in (by_eigh, by_svd)],
)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_gradient_of_a_square(rng, square, dtype, batch, compiled):
    weights, rounding = hermitian(rng, (3, 3), dtype), np.finfo(dtype).eps
    program, _, outputs = build(
        lambda x: opdef.gradients((square(x) * weights.conj()).real, [x]), np.zeros((*batch, 3, 3), dtype)
    )
    executor = opdef.Executor(optimize=bool(batch))
    for gap in np.geomspace(rounding, 0.1, 40):
        a = np.broadcast_to(with_spectrum(rng, [1, 1 + gap, 2], dtype), (*batch, 3, 3))
        (found,) = executor.run(program, {"x0": a}, outputs)
        expected = 2 * weights @ a if square is by_svd else weights @ a + a @ weights
        assert_allclose(found, expected, atol=(1e-2 if dtype == "float32" else 1e-9) * abs(expected).max())
