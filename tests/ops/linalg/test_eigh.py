"""Each case runs on the reference kernels, on the tuned ones, and on a GPU."""

import functools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests import helpers
from tests.backends.lanes import COUNT, at_once, generated_ops
from tests.helpers import finite_difference, hermitian, random, with_spectrum

DTYPES = ["float32", "float64", "complex64", "complex128"]
N = np.array([[1.0, 99.0], [2.0, 4.0]])


@pytest.fixture(
    params=[
        "reference",
        "tuned",
        pytest.param("gpu", marks=pytest.mark.gpu),
        pytest.param("gpu reference", marks=pytest.mark.gpu),
    ]
)
def run(request):
    """`function(x)` for matrices `x`. On the tuned path they are the first of many copies."""
    options = {"place": "gpu" if "gpu" in request.param else "cpu", "optimize": "reference" not in request.param}
    if request.param != "tuned":
        return functools.partial(helpers.run, **options)

    def run_in_large_batch(function, x):
        x = np.asarray(x)
        copies = np.broadcast_to(x, (COUNT, *x.shape))
        program, feed, outputs = helpers.build(function, copies)
        executor = opdef.Executor()
        with at_once():
            assert {"eigh", "eigvalsh"} & generated_ops(executor.explain(program, feed, outputs))
            results = [result[0] for result in executor.run(program, feed, outputs)]
        return results[0] if isinstance(outputs, opdef.Operand) else results

    return run_in_large_batch


def gradient_of(loss):
    return lambda x: opdef.gradients(loss(x), [x])[0]


def test_row_1_only_one_triangle_is_read(run):
    def largest(x):
        return ops.eigh(x, UPLO="L").eigenvalues[..., -1]

    assert_allclose(run(largest, N), 5)
    assert_allclose(run(gradient_of(largest), N), [[0.2, 0.4], [0.4, 0.8]])
    assert_allclose(run(gradient_of(lambda x: largest(ops.hermitian(x, "L"))), N), [[0.2, 0], [0.8, 0.8]])


def test_row_2_a_symmetric_loss_at_a_full_tie(run):
    assert_allclose(run(gradient_of(lambda x: ops.eigh(x)[0] ** 2), np.eye(3)), 2 * np.eye(3))


def test_row_3_an_untied_vector_beside_a_tie(run):
    def loss(x):
        v = ops.eigh(x).eigenvectors
        return v[..., 0, 2] * v[..., 2, 2]

    assert_allclose(run(gradient_of(loss), np.diag([1.0, 1, 4])), [[0, 0, 1 / 6], [0, 0, 0], [1 / 6, 0, 0]])


def test_row_4_a_complex_vector(run):
    x = np.array([[2, 1 - 1j], [1 + 1j, 3]])
    found = run(gradient_of(lambda x: abs(ops.eigh(x)[1][..., 0, 1]) ** 2), x)
    assert_allclose(found, np.array([[4, 1 - 1j], [1 + 1j, -4]]) / 27, atol=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [2, 3, 5, 8])
@pytest.mark.parametrize("uplo", "LU")
def test_matches_scipy_whatever_the_other_triangle_holds(run, rng, dtype, size, uplo):
    full = hermitian(rng, (2, 3, size, size), dtype)
    unread = np.triu(np.ones((size, size), bool), 1)
    w, v = run(lambda x: ops.eigh(x, uplo), np.where(unread if uplo == "L" else unread.T, np.nan, full))
    tolerance = 10 * size * np.finfo(dtype).eps
    assert (w.dtype, v.dtype) == (np.finfo(dtype).dtype, dtype)
    assert_allclose(w, scipy.linalg.eigvalsh(full.astype(complex)), atol=tolerance)
    assert_allclose(full @ v, v * w[..., None, :], atol=tolerance)
    assert_allclose(v.mT.conj() @ v, np.broadcast_to(np.eye(size), v.shape), atol=tolerance)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_every_kernel_returns_the_same_signs_and_phases(run, rng, dtype):
    x = np.stack([hermitian(rng, (4, 4), dtype), np.kron([[2, 1], [1, 2]], [[5, 1], [1, 5]])])
    expected = helpers.run(lambda x: ops.eigh(x)[1], x, optimize=False)
    assert_allclose(run(lambda x: ops.eigh(x)[1], x), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradient_matches_finite_differences_of_numpy(run, rng, dtype):
    x, weights = random(rng, (4, 4), dtype), random(rng, (4, 4))

    def loss(xp, w, v):
        return xp.sum(w**3) + xp.sum(abs(v) ** 2 * weights)

    found = run(gradient_of(lambda x: loss(ops, *ops.eigh(ops.hermitian(x, "U")))), x)
    assert_allclose(found, finite_difference(lambda x: loss(np, *np.linalg.eigh(x, "U")), x), atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_second_gradient_of_the_trace_of_a_cube(run, rng, dtype):
    x, direction = hermitian(rng, (3, 3), dtype), hermitian(rng, (3, 3), dtype)
    first = gradient_of(lambda x: ops.eigh(x)[0] ** 3)
    found = run(gradient_of(lambda x: (first(x) * direction.conj()).real), x)
    assert_allclose(found, 3 * (x @ direction + direction @ x), atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_ties_within_rounding_are_found_in_any_basis(run, rng, dtype, request):
    if dtype == "float64":
        request.getfixturevalue("searching")
    x = with_spectrum(rng, np.broadcast_to([1, 1, 4], (200, 3)), dtype)
    weights = hermitian(rng, (3, 3), dtype)

    def projection_on(columns):
        def loss(x):
            v = ops.eigh(x).eigenvectors[..., columns]
            return ((v @ v.mH) * weights.conj()).real

        return gradient_of(loss)

    top, rest = (x - np.eye(3)) / 3, (4 * np.eye(3) - x) / 3
    expected = (top @ weights @ rest + rest @ weights @ top) / 3
    tolerance = 100 * np.finfo(dtype).eps
    assert_allclose(run(projection_on(slice(2, 3)), x), expected, atol=tolerance)
    assert_allclose(run(projection_on(slice(0, 2)), x), -expected, atol=tolerance)


def test_a_matrix_function_whose_vectors_get_no_gradient_is_exact(run):
    def log_of_matrix(x):
        w, v = ops.eigh(x)
        return (v * ops.log(w)[..., None, :]) @ v.mT * np.array([[1.0, 2], [2, 4]])

    assert_allclose(run(gradient_of(log_of_matrix), np.eye(2)), [[1, 2], [2, 4]], rtol=1e-10)


@pytest.mark.parametrize(("dtype", "gap"), [("float64", 1e-13), ("complex128", 1e-11), ("float32", 3e-5)])
def test_just_outside_a_tie_one_vector_is_steep_and_their_span_is_not(run, rng, dtype, gap):
    x, weights = with_spectrum(rng, [1, 1 + gap, 4], dtype), hermitian(rng, (3, 3), dtype)

    def projection_on(count):
        def loss(x):
            v = ops.eigh(x).eigenvectors[..., :count]
            return ((v @ v.mH) * weights).real

        return gradient_of(loss)

    assert 0.01 < abs(run(projection_on(1), x)).max() * gap < 10
    top, rest = (x - np.eye(3)) / 3, (4 * np.eye(3) - x) / 3
    expected = -(top @ weights.conj() @ rest + rest @ weights.conj() @ top) / 3
    assert_allclose(run(projection_on(2), x), expected, atol=10 * gap + 1e4 * np.finfo(dtype).eps)


def test_a_second_derivative_at_a_tie(run):
    first = gradient_of(lambda x: ops.eigh(x)[0] ** 2)
    assert_allclose(run(gradient_of(lambda x: first(x)[..., 0, 1]), np.zeros((2, 2))), [[0, 1], [1, 0]], atol=1e-11)


def test_the_gradient_op_by_itself_refuses_a_gradient_that_turns_a_phase(run, rng):
    def turned(x):
        w, v = ops.eigh(x)
        return ops.eigh_grad(w, v, w, 1j * v)

    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)eigh_grad: .*phase.*test_eigh.py"):
        run(turned, hermitian(rng, (3, 3), "complex128"))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_non_finite_matrix_spoils_only_itself(run, rng, bad, dtype):
    x = hermitian(rng, (3, 3, 3), dtype)
    clean = x.copy()
    x[1, 2, 0] = bad

    def everything(x):
        w, v = ops.eigh(x)
        return w, v, opdef.gradients(ops.sum(w * w) + ops.sum(abs(v) ** 4), [x])[0]

    for found, expected in zip(run(everything, x), run(everything, clean), strict=True):
        assert np.isnan(found[1]).all()
        assert_array_equal(found[[0, 2]], expected[[0, 2]])


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 1e-25), ("complex64", 1e20), ("float64", 1e200), ("complex128", 1e-200), ("float64", 1e307)],
)
def test_scale_does_not_matter(run, rng, dtype, scale):
    x, weights = with_spectrum(rng, [-1, 0.5, 2], dtype), 100 * random(rng, (3, 3), np.finfo(dtype).dtype)

    def results(x):
        w, v = ops.eigh(x)
        return w, opdef.gradients(abs(v) ** 2 * weights, [x])[0]

    (w, gradient), (_, unscaled) = run(results, x * scale), helpers.run(results, x, optimize=False)
    tolerance = 50 * np.finfo(dtype).eps
    assert_allclose(w / scale, [-1, 0.5, 2], atol=tolerance)
    assert_allclose(gradient * scale, unscaled, atol=100 * tolerance)


def test_small_eigenvalues_of_a_graded_matrix_keep_their_digits(run):
    x = scipy.linalg.block_diag([[2e-18, 1e-18], [1e-18, 2e-18]], 1)
    assert_allclose(run(lambda x: ops.eigh(x)[0], x), [1e-18, 3e-18, 1], rtol=1e-12)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (0, 0), (1, 1)])
def test_empty_and_single_inputs(place, shape):
    def everything(x):
        w, v = ops.eigh(x)
        return w, v, opdef.gradients(ops.sum(w) + ops.sum(abs(v)), [x])[0]

    w, v, gradient = helpers.run(everything, np.full(shape, 2, "complex64"), place=place)
    assert_array_equal(w, np.full(shape[:-1], 2, "float32"), strict=True)
    assert_array_equal(v, np.ones(shape, "complex64"), strict=True)
    assert_array_equal(gradient, np.ones(shape, "complex64"), strict=True)


@pytest.mark.parametrize("size", [12, 40])
def test_larger_matrices(place, rng, size):
    x = hermitian(rng, (3, size, size), "complex128")
    assert_allclose(helpers.run(gradient_of(lambda x: ops.eigh(x)[0] ** 2), x, place=place), 2 * x, atol=1e-12)


class TestGraph:
    @pytest.fixture
    def program(self):
        with opdef.program_guard(opdef.Program()) as program:
            yield program

    def test_one_eigh_grad_node_with_the_forward_attrs_and_zeros_for_the_unused_output(self, program):
        x = opdef.data("x", ["B", "N", "N"], "complex64")
        w, v = ops.eigh(x, UPLO="U")
        (dx,) = opdef.gradients(w, [x])
        (node,) = [op for op in program.ops if op.type == "eigh_grad"]
        assert (w.shape, v.shape, dx.shape) == (("B", "N"), ("B", "N", "N"), ("B", "N", "N"))
        assert list(node.inputs) == ["Eigenvalues", "Eigenvectors", "Eigenvalues@GRAD", "Eigenvectors@GRAD"]
        assert (node.outputs, node.attrs) == ({"X@GRAD": ["x@GRAD"]}, {"UPLO": "U"})
        assert program.var(node.inputs["Eigenvectors@GRAD"][0]).known_zero

    def test_row_8c_an_unknown_dim_is_taken_from_its_twin(self, program):
        assert ops.eigh(opdef.data("x", [-1, 2])).eigenvalues.shape == (2,)

    def test_eigh_grad_names_a_missing_input_and_may_leave_its_output_unbound(self, program):
        w, v = opdef.data("w", [3], "float32"), opdef.data("v", [3, 3], "complex64")
        inputs = {"Eigenvalues": w, "Eigenvectors": v, "Eigenvalues@GRAD": w}
        with pytest.raises(opdef.InvalidArgumentError, match="eigh_grad: input Eigenvectors@GRAD is required"):
            program.append_op("eigh_grad", inputs)
        assert program.append_op("eigh_grad", {**inputs, "Eigenvectors@GRAD": v}, {}).outputs == {}

    def test_the_error_for_a_matrix_that_is_not_square(self, program):
        cov = opdef.data("cov", ["B", 3, 4])
        with pytest.raises(opdef.InvalidArgumentError) as refusal:
            ops.eigh(cov)
        first, second = str(refusal.value).splitlines()
        assert first == "eigh: X must have shape [..., N, N], but 'cov' has shape [B, 3, 4] (N is 3, then 4)"
        assert second.startswith("  built at test_eigh.py:")
        assert second.endswith(": ops.eigh(cov)")
