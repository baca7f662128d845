"""What a newcomer tries first gets a message with the remedy for that very line, and the remedy works."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import opdef
from opdef import ops

A, X = np.array([[2.0, 1], [0, 3]]), np.array([1.0, 2])


def assigning(x):
    out = np.zeros(2)
    out[0] = x[0]


def assigning_complex_to_real(x):
    out = np.zeros(2, like=x)
    out[0] = 1j * x[0]


@pytest.mark.parametrize(
    ("f", "said", "unsaid"),
    [
        (lambda x: np.array([[x[0], 1], [1, x[1]]]), r"np.array\(\[a, b\], like=a\)", "assign"),
        (lambda x: A.dot(x), "write A @ x", "np.stack"),
        (lambda x: A[x.argmax()], r"np.asarray\(table, like=x\)", "assign"),
        (lambda x: math.exp(x[0]), "in place of math's", "assign"),
        (assigning, r"np.zeros\(shape, like=x\)", "math's"),
        (assigning_complex_to_real, "make the array with dtype=complex", "ops.real"),
        (lambda x: f"{x[0]:.3f}", "print it after the call", "astype"),
        (lambda x: scipy.linalg.eigvalsh(x * A), "scipy.linalg.eigvalsh makes .* Use np.linalg", "SCIPY_ARRAY_API"),
        (lambda x: scipy.sparse.csr_array(A) @ x, r"scipy.sparse makes .* A.tocoo\(\)", "SCIPY_ARRAY_API"),
    ],
)
def test_code_that_cannot_be_traced(f, said, unsaid):
    # NumPy puts an error of its own around one that it meets in an assignment.
    with pytest.raises((opdef.OpdefError, ValueError)) as caught:
        opdef.function(f)(X)
    error = caught.value if isinstance(caught.value, opdef.OpdefError) else caught.value.__cause__
    with pytest.raises(opdef.OpdefError, match=said):
        raise error
    assert unsaid not in error.message


def test_the_remedy_for_a_sparse_matrix():
    C = scipy.sparse.csr_array(A).tocoo()
    assert_allclose(opdef.jacobian(lambda x: ops.add_at(np.zeros(C.shape[0]), C.row, C.data * x[C.col]))(X), A)


def test_an_arrays_dot_warns_that_it_loses_an_eager_gradient():
    with pytest.warns(RuntimeWarning, match="no gradient passes .* A @ x"):
        A.dot(opdef.to_tensor(X, requires_grad=True))


@pytest.mark.parametrize(
    ("call", "kind", "said"),
    [
        (lambda: opdef.grad(np.sum), TypeError, "opdef.value_and_grad"),
        (lambda: opdef.jit, AttributeError, "use opdef.function"),
        (lambda: opdef.jacobian(np.sin, X), opdef.OpdefError, r"write jacobian\(f\)\(x\)"),
        (lambda: opdef.jacobian(np.sin)([0, 0.5]), opdef.OpdefError, r"np.array\(numbers, float\)"),
        (lambda: opdef.jacobian(np.sin)(np.arange(2)), opdef.OpdefError, r"astype\(float\)"),
        (lambda: opdef.gradients(np.sum, X), opdef.OpdefError, "opdef.value_and_grad"),
        (lambda: opdef.scan(lambda c, _: (c, c), 0.0, 3), opdef.OpdefError, "length="),
        (lambda: opdef.function(opdef.function(lambda x: -x).program(X))(X), opdef.OpdefError, "feeds by name: x"),
        (lambda: opdef.save(opdef.function(np.sin), "sin.json"), opdef.OpdefError, r"\.program\(\*args\)"),
    ],
)
def test_calls_from_habit(call, kind, said):
    with pytest.raises(kind, match=said):
        call()


@pytest.mark.parametrize("axis", [0, -1, None])
def test_complex_numbers_sort_as_in_numpy(axis):
    nan = math.nan
    z = np.array([[1 + 2j, complex(0, nan), 1 - 1j, complex(nan, 1)], [complex(nan, nan), 5, complex(nan, 0), 1 + 2j]])
    found, order = opdef.function(lambda z: (np.sort(z, axis), z.argsort(axis, kind="stable")))(z)
    assert_allclose(found.view(float), np.sort(z, axis).view(float))
    assert np.array_equal(order, np.argsort(z, axis, kind="stable"))
