import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.helpers import gradient, hermitian, random, run

H = np.array([[0.0, 1], [1, 0]])
ADVICE = r"is not Hermitian.*ops\.expm.*ops\.funmh"
FUNCTIONS = [ops.expmh, ops.sqrtmh, ops.logmh, lambda x: ops.powmh(x, 2), lambda x: ops.funmh(x, ops.sin)]


@pytest.mark.parametrize(
    "matrix",
    [-1j * H, (1 - 1j) * H, np.diag([1j, -1j]), H - np.diag([0, 0.1j]), np.array([[0.0, -1], [1, 0]]), 1e-200j * H],
)
def test_a_matrix_that_is_plainly_not_hermitian_is_warned_of(matrix):
    with pytest.warns(RuntimeWarning, match=ADVICE):
        ops.expmh(matrix)
    with pytest.warns(RuntimeWarning, match=r"batch index \[2\] " + ADVICE):
        run(ops.expmh, np.stack([H, H * np.nan, matrix]))
    with pytest.warns(RuntimeWarning, match=ADVICE):
        gradient(lambda x: ops.expmh(x).real, matrix)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_matrix_function_warns(function):
    with pytest.warns(RuntimeWarning, match=ADVICE):
        run(function, (3 * np.eye(2) - 1j * H).astype("complex64"))


def test_the_advice_gives_the_unitary():
    for advised in (lambda h: ops.expm(-1j * h), lambda h: ops.funmh(h, lambda w: ops.exp(-1j * w))):
        np.testing.assert_allclose(run(advised, H), np.cos(1) * np.eye(2) - 1j * np.sin(1) * H, atol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
@pytest.mark.parametrize("UPLO", "LU")
def test_one_stored_triangle_and_rounding_are_not_warned_of(rng, dtype, UPLO):
    h = hermitian(rng, (3, 3), dtype)
    h[0, 0] = 0
    read = np.tri(3, dtype=bool) if UPLO == "L" else np.tri(3, dtype=bool).T
    rounded = h * (1 + 4 * np.finfo(dtype).eps * random(rng, (3, 3), dtype))
    stored = [np.where(read, h, other) for other in (0, 99, np.nan, np.inf, random(rng, (3, 3), dtype), rounded)]
    found = run(lambda x: ops.expmh(x, UPLO), np.stack(stored))
    np.testing.assert_allclose(found, np.broadcast_to(scipy.linalg.expm(h), found.shape), atol=1e-5)


def test_filling_in_a_triangle_says_that_it_is_meant():
    found = ops.expmh(ops.hermitian(opdef.to_tensor(-1j * H)))
    np.testing.assert_allclose(found[0, 0], np.cosh(1))


@pytest.mark.parametrize(
    ("name", "arguments", "diagonal"),
    [
        ("sqrtmh", (), [1, 2]),
        ("logmh", (), np.log([1, 4])),
        ("expmh", (), np.exp([1, 4])),
        ("powmh", (2,), [1, 16]),
        ("funmh", (ops.reciprocal,), [1, 0.25]),
    ],
)
def test_a_list_of_integers_is_read_as_floats_and_errors_name_the_function(name, arguments, diagonal):
    function = getattr(ops, name)
    np.testing.assert_allclose(function([[1, 0], [0, 4]], *arguments), np.diag(diagonal))
    with pytest.raises(opdef.InvalidArgumentError, match=f"^{name}: X must have shape"):
        function(np.ones((2, 3)), *arguments)
