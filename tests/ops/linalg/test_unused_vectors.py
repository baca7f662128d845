import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import build, random

SPECTRA = {
    "eigvalsh": lambda x: ops.eigh(x, "U").eigenvalues,
    "svdvals": lambda x: ops.svd(x[..., 1:]).S,
    "eigvals_alone": lambda x: ops.eig(x).eigenvalues,
}


def decompositions(function, a):
    """Those that the plan runs, once its results are seen to be the reference kernels'."""
    program, feed, outputs = build(function, a)
    found, expected = (opdef.Executor(optimize=on).run(program, feed, outputs) for on in (True, False))
    for value, reference in zip(found, expected, strict=True):
        tolerance = 100 * np.finfo(a.dtype).eps * abs(reference[np.isfinite(reference)]).max(initial=0)
        assert_allclose(value, reference, rtol=0, atol=tolerance, strict=True)
    plan = opdef.Executor().explain(program, feed, outputs)
    return re.findall(r"= (eigh?|eigvals\w*|svd|svdvals)\(", plan)


@pytest.mark.parametrize("cheaper", SPECTRA)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_unused_vectors_are_not_computed(rng, cheaper, dtype):
    a = random(rng, (6, 4, 4), dtype)
    a[1, 0, 2], a[2, 1, 1], a[3, 3, 0], a[4] = np.nan, np.inf, np.nan, 0
    for matrices in a, a[5] * 1e-25, a[:0]:
        assert decompositions(SPECTRA[cheaper], matrices) == [cheaper]


@pytest.mark.parametrize(("size", "expected"), [(75, "eigvals_alone"), (150, "eig")])
def test_eigenvalues_keep_their_order(rng, size, expected):
    assert decompositions(ops.eigvals, random(rng, (size, size))) == [expected]


@pytest.mark.parametrize(("values", "expected"), [(ops.eigvalsh, "eigh"), (ops.svdvals, "svd"), (ops.eigvals, "eig")])
def test_values_and_their_gradient_share_one_decomposition(rng, values, expected):
    def both(x):
        loss = ops.sum(abs(values(x)) ** 3)
        return loss, *opdef.gradients(loss, [x])

    assert decompositions(both, random(rng, (3, 3))) == [expected]


def test_two_triangles_are_two_matrices(rng):
    found = decompositions(lambda x: (ops.eigvalsh(x, "U"), *ops.eigh(x, "L")), random(rng, (3, 3)))
    assert found == ["eigvalsh", "eigh"]
