"""Each value from a tuned kernel is about as near to the truth as the reference kernel's, however small it is."""

import functools

import mpmath
import numpy as np
import pytest

import opdef
from opdef import ops
from tests.backends.lanes import assert_close, generated_ops, tuned
from tests.helpers import build, hermitian, random, run, with_spectrum

COUNT, SIZE = 16, 4
GRADES = np.logspace(0, -8, SIZE)
SCALES = {
    "falling": GRADES,
    "rising": GRADES[::-1],
    "mixed": np.roll(GRADES, 1),
    "gently falling": GRADES**0.25,
    "gently rising": GRADES[::-1] ** 0.25,
    "falling by 1e-10": GRADES**0.625,
    "steep": GRADES**2,
}


def covariances(rng, scales, dtype="float64", count=COUNT):
    samples = random(rng, (count, len(scales), 4 * len(scales)), dtype) * np.asarray(scales)[:, None]
    return (samples @ samples.mT.conj()).astype(dtype)


@functools.cache
def batches(kind):
    """For each family, its matrices. A low rank is lifted just past where solvers refuse it."""
    rng, shape = np.random.default_rng(0), (COUNT, SIZE, SIZE)
    thin, lift = random(rng, (2, COUNT, SIZE, SIZE - 1)), 1e-7 * np.eye(SIZE)
    if kind == "general":
        families = {f"rows {name}": random(rng, shape) * SCALES[name][:, None] for name in ("falling", "gently rising")}
        families |= {f"columns {name}": random(rng, shape) * SCALES[name] for name in ("rising", "gently falling")}
        families |= {name: random(rng, shape) * SCALES[name] * SCALES[name][:, None] for name in ("falling", "rising")}
        families |= {"similar": random(rng, shape) * GRADES / GRADES[:, None], "low rank": thin[0] @ thin[1].mT + lift}
        return families | {"tiny": 1e-60 * random(rng, shape)}
    families = {name: covariances(rng, scales) for name, scales in SCALES.items()}
    if kind == "symmetric":
        families |= {f"indefinite {name}": hermitian(rng, shape) * s * s[:, None] for name, s in SCALES.items()}
    return families | {"low rank": thin[0] @ thin[0].mT + lift, "tiny": 1e-60 * covariances(rng, np.ones(SIZE))}


def exactly(function, matrices):
    with mpmath.workdps(70):
        results = [function(mpmath.matrix(matrix.tolist())) for matrix in matrices]
    return np.array([result.tolist() if isinstance(result, mpmath.matrix) else result for result in results], complex)


def worst_error(found, truth):
    """Relative to each value. Those that are exactly zero must be found so."""
    truth = truth.reshape(found.shape)
    return np.max(abs(found - truth) / np.maximum(abs(truth), 1e-300))


def spectrum(matrix):
    return mpmath.eigh(matrix, eigvals_only=True)


def singular_values(matrix):
    return mpmath.svd(matrix, compute_uv=False)


def log_matrix(matrix):
    w, v = mpmath.eigh(matrix)
    return v * mpmath.diag([mpmath.log(value) for value in w]) * v.T


def det_gradient(x):
    return opdef.gradients(ops.det(x), [x])


def log_det_gradient(x):
    return opdef.gradients(ops.log(ops.eigvalsh(x)), [x])


def lower(matrix):
    return mpmath.matrix(np.tril(matrix.tolist()).tolist())


RIGHT = np.arange(1.0, SIZE + 1)
CASES = {
    "eigvalsh": ("symmetric", lambda x: [ops.eigvalsh(x)], spectrum),
    "eigh": ("symmetric", lambda x: list(ops.eigh(x, "U")), spectrum),
    "eigh_grad": ("definite", log_det_gradient, mpmath.inverse),
    "funmh": ("definite", lambda x: [ops.logmh(x)], log_matrix),
    "cholesky": ("definite", lambda x: [ops.cholesky(x)], lambda m: mpmath.cholesky(m, tol=0)),
    "svdvals": ("general", lambda x: [ops.svdvals(x)], singular_values),
    "svd": ("general", lambda x: [(usv := ops.svd(x))[1], usv[0]], singular_values),
    "eig": ("general", lambda x: [abs(ops.eigvals(x))], lambda m: sorted(map(abs, mpmath.eig(m, right=False)))),
    "inv": ("general", lambda x: [ops.inv(x)], mpmath.inverse),
    "solve": ("general", lambda x: [ops.solve(x, RIGHT)], lambda m: mpmath.lu_solve(m, RIGHT.tolist())),
    "solve_triangular": (
        "general",
        lambda x: [ops.solve_triangular(x, RIGHT, lower=True)],
        lambda m: mpmath.lu_solve(lower(m), RIGHT.tolist()),
    ),
    "det": ("general", lambda x: [ops.det(x)], mpmath.det),
    "slogdet": ("general", lambda x: [ops.slogdet(x)[1]], lambda m: mpmath.log(abs(mpmath.det(m)))),
    "cofactors": ("general", det_gradient, lambda m: mpmath.inverse(m).T * mpmath.det(m)),
    "matmul": ("general", lambda x: [x @ x], lambda m: m * m),
    "transposed_matmul": ("general", lambda x: [x @ x.mT], lambda m: m * m.T),
    "dot": ("general", lambda x: [ops.dot(x, x.mT)], lambda m: [(m * m)[i, i] for i in range(SIZE)]),
}


@pytest.mark.parametrize("name", CASES)
def test_graded_deficient_and_badly_scaled_batches(name):
    kind, function, exact = CASES[name]
    x = np.stack(list(batches(kind).values()))
    results = (
        tuned({"eigh_grad": "eigh", "eig": "eigvals_alone"}.get(name, name), function, x)[0],
        run(function, x, optimize=False)[0],
    )
    for family, matrices, *found in zip(batches(kind), x, *results, strict=True):
        truth = exactly(exact, matrices)
        ours, reference = (worst_error(np.sort(values) if name == "eig" else values, truth) for values in found)
        # Two sound methods round differently, and the worst of a few errors varies by about this much.
        assert ours <= 30 * reference + 1e-14, family


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("UPLO", "LU")
def test_small_eigenvalues_keep_their_digits_in_any_order_of_the_features(rng, dtype, UPLO):
    x = np.stack([covariances(rng, scales, dtype, count=4) for scales in SCALES.values()])
    truth, allowed = exactly(spectrum, x.reshape(-1, SIZE, SIZE)), max(1e-11, np.finfo(dtype).eps)

    def function(x):
        return [ops.eigvalsh(2 * x, UPLO) / 2, *ops.eigh(x, UPLO)]

    for alone, w, v in (run(function, x, optimize=False), tuned("eigh", function, x)):
        assert max(worst_error(alone, truth), worst_error(w, truth)) < allowed
        assert_close(v * w[..., None, :] @ v.mT.conj(), x, core_dims=2)


@pytest.mark.parametrize("deviations", [[1, 1e-4, 1e-8], [1e-8, 1e-4, 1], [1e-4, 1e-8, 1]])
def test_a_log_determinant_stays_right_when_a_job_moves_to_the_tuned_kernel(rng, deviations):
    x = covariances(rng, deviations, count=200)
    program, feed, total = build(lambda x: ops.sum(ops.log(ops.eigvalsh(x)), axis=-1), x)
    executor = opdef.Executor()
    for _ in range(100):
        np.testing.assert_allclose(executor.run(program, feed, [total])[0], np.linalg.slogdet(x)[1], rtol=0, atol=1e-9)
    assert "eigvalsh" in generated_ops(executor.explain(program, feed, [total]))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_large_matrix_in_single_precision_has_each_eigenvalue_to_its_last_digits(rng, dtype):
    x = with_spectrum(rng, np.arange(100) - 49.99, dtype)
    w, _ = tuned("single_precision_eigh", ops.eigh, x)
    assert worst_error(w, np.linalg.eigvalsh(x.astype(complex))) < 4 * np.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "steepness"), [("float32", 1.7), ("float64", 3.2)])
def test_the_gpu_keeps_the_small_eigenvalues_of_graded_matrices(rng, dtype, steepness):
    x = np.concatenate([covariances(rng, scales**steepness, dtype) for scales in (GRADES, GRADES[::-1])])
    assert worst_error(run(ops.eigvalsh, x, place="gpu"), exactly(spectrum, x)) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5)])
def test_the_reference_keeps_small_values_whose_rows_come_first(rng, dtype, shape):
    rows, columns = (np.logspace(-8, 0, size) for size in shape)
    x = random(rng, (4, *shape), dtype) * np.stack(
        [np.outer(rows**p, columns**q) for p, q in [(1, 1), (2, 0), (0, 2), (0, 0)]]
    )
    u, s, vh = run(lambda a: ops.svd(a, full_matrices=False), x, optimize=False)
    truth = exactly(singular_values, x)
    assert max(worst_error(s, truth), worst_error(run(ops.svdvals, x, optimize=False), truth)) < 1e-11
    assert_close(u * s[:, None] @ vh, x)
    if shape[0] == shape[1]:
        w, v = run(ops.eig, x, optimize=False)
        assert worst_error(np.sort(abs(w)), exactly(CASES["eig"][2], x)) < 1e-10
        assert_close(v * w[:, None], x @ v)
        assert_close(run(ops.eigvals, x), w)
