"""The ops that gradient rules are made of, each against its definition."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose

from opdef import ops
from tests.helpers import hermitian, random, run
from tests.ops.linalg.references import with_singular_values

RNG = np.random.default_rng(0)
A, G = random(RNG, (2, 3, 3), "complex128")
H, K = hermitian(RNG, (2, 3, 3), "complex128")
W, V = np.linalg.eigh(H)
TALL = with_singular_values(RNG, (4, 3), [3, 2, 0.5], "complex128")
U, S, VH = np.linalg.svd(TALL, full_matrices=False)
Y = random(RNG, (4, 3), "complex128")
WEIGHTS = np.array([1.0, -2, 4])


def adjoint(a):
    return a.conj().T


def minor(a, row, column):
    return (-1) ** (row + column) * np.linalg.det(np.delete(np.delete(a, row, 0), column, 1))


def cofactors(a):
    return np.array([[minor(a, row, column) for column in range(3)] for row in range(3)])


def stein():
    r, p = TALL / 4, adjoint(Y) / 9
    system = np.eye(12) - np.kron(adjoint(r) @ r, (adjoint(p) @ p).T)
    return np.linalg.solve(system, Y.T.ravel()).reshape(3, 4)


def polar_sylvester():
    left, right = (scipy.linalg.polar(TALL, side)[1] for side in ("left", "right"))
    return scipy.linalg.solve_sylvester(left, right, Y)


def exponential_differences():
    gaps = W - W[:, None]
    return np.exp(W[:, None]) * scipy.special.exprel(gaps)


def cubes():
    points = W + (1 - 5**-0.5) / 2 * (W[:, None] - W)
    return ops.divided_differences(W, W**3, np.full(3, 1e-15), 3 * points**2)


def eig_grad():
    values, vectors = np.linalg.eig(A)
    return ops.eig_grad(values, vectors, 3 * values.conj() ** 2, 0 * vectors)


CASES = {
    "hermitian": (
        lambda: ops.hermitian(A, "U"),
        lambda: np.triu(A, 1) + adjoint(np.triu(A, 1)) + np.diag(A.diagonal().real),
    ),
    "hermitian_grad": (lambda: ops.hermitian_grad(G), lambda: np.tril(G + adjoint(G), -1) + np.diag(G.diagonal().real)),
    "divide_by_gaps": (
        lambda: ops.divide_by_gaps(np.ones((3, 3)), [1.0, 1, 5]),
        lambda: np.array([[0, 0, 1], [0, 0, 1], [-1, -1, 0]]) / 4,
    ),
    "eigh_grad": (lambda: ops.eigh_grad(W, V, 3 * W**2, 0 * V), lambda: 3 * H @ H),
    "eig_grad": (eig_grad, lambda: 3 * adjoint(A @ A)),
    "svd_grad": (
        lambda: ops.svd_grad(U, S, adjoint(VH), 0 * U, 4 * S**3, 0 * VH),
        lambda: 4 * TALL @ adjoint(TALL) @ TALL,
    ),
    "invert_eigenvectors": (lambda: ops.invert_eigenvectors(A), lambda: scipy.linalg.inv(A)),
    "polar_sylvester": (lambda: ops.polar_sylvester(TALL, Y), polar_sylvester),
    "solve_stein": (lambda: ops.solve_stein(TALL / 4, Y.T, adjoint(Y) / 9), stein),
    "discarded_part": (lambda: ops.discarded_part(TALL, 0.3), lambda: TALL - TALL @ np.linalg.pinv(TALL, 0.3) @ TALL),
    "cofactors": (lambda: ops.cofactors(A), lambda: cofactors(A)),
    # Cofactors of this size are quadratic, so the central difference is exact.
    "cofactors along": (lambda: ops.cofactors(A, [G]), lambda: (cofactors(A + G) - cofactors(A - G)) / 2),
    "divided_differences": (cubes, lambda: W**2 + W * W[:, None] + W[:, None] ** 2),
    "funmh_grad": (
        lambda: ops.funmh_grad(V, W, np.exp(W), None, None, exponential_differences(), K),
        lambda: scipy.linalg.expm_frechet(H, K)[1],
    ),
    "qr_scale": (lambda: ops.qr_scale(np.triu(A)), lambda: abs(np.triu(A)).max()),
    "vector_norm": (lambda: ops.vector_norm(A, ord=3), lambda: np.linalg.vector_norm(A, ord=3)),
    "finite_slopes": (lambda: ops.finite_slopes(A.real, W), lambda: A.real),
    "check_full_rank": (lambda: ops.check_full_rank(S), lambda: S),
    "check_extra_columns": (lambda: ops.check_extra_columns(U[:, 1:2], U[:, :1]), lambda: U[:, 1:2]),
    "check_spectral_gradient": (lambda: ops.check_spectral_gradient(WEIGHTS, W, K.real, K.imag), lambda: WEIGHTS),
    "check_singular_gradient": (lambda: ops.check_singular_gradient(U, S, V, U, WEIGHTS, V), lambda: WEIGHTS),
}


@pytest.mark.parametrize(("function", "definition"), CASES.values(), ids=CASES)
def test_it_is_what_its_definition_says(function, definition):
    assert_allclose(run(function), definition(), atol=1e-12)
