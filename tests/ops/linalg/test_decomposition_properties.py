"""What holds for every decomposition and matrix function, on seeded random shapes, conditioning and scale."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests.helpers import gradient, random, run, with_spectrum
from tests.ops.linalg.derivatives import each, listed, pairing
from tests.ops.linalg.references import DTYPES, SCALES, assert_near, with_singular_values


class Case(NamedTuple):
    function: Callable
    reference: Callable
    degrees: tuple
    """The power of the input's scale that each output has."""
    shape: str
    """One of "any", "square", and "definite" for Hermitian positive definite."""


def svd_terms(u, s, vh):
    return s, u @ vh


def pencil(solve, x, b):
    w, v = solve(x, b)
    return w, (v * w[..., None, :]) @ v.conj().mT


def metric(x):
    return (np.eye(x.shape[-1]) + 0.25).astype(x.dtype)


def symbolic_metric(x):
    return ops.eye(x.shape[-1], dtype=x.dtype) + 0.25


CASES = {
    "svd": Case(
        lambda x: svd_terms(*ops.svd(x, False)), lambda x: svd_terms(*scipy.linalg.svd(x, False)), (1, 0), "any"
    ),
    "svdvals": Case(ops.svdvals, scipy.linalg.svdvals, (1,), "any"),
    "qr": Case(ops.qr, lambda x: scipy.linalg.qr(x, mode="economic"), (0, 1), "any"),
    "polar": Case(ops.polar, scipy.linalg.polar, (0, 1), "any"),
    "eigvals": Case(
        lambda x: ops.sum(abs(ops.eigvals(x)), -1), lambda x: abs(scipy.linalg.eigvals(x)).sum(), (1,), "square"
    ),
    "eigvalsh": Case(ops.eigvalsh, scipy.linalg.eigvalsh, (1,), "definite"),
    "eigh_generalized": Case(
        lambda x: pencil(ops.eigh_generalized, x, symbolic_metric(x)),
        lambda x: pencil(scipy.linalg.eigh, x, metric(x)),
        (1, 1),
        "definite",
    ),
    "cholesky": Case(ops.cholesky, lambda x: scipy.linalg.cholesky(x, lower=True), (0.5,), "definite"),
    "sqrtmh": Case(ops.sqrtmh, scipy.linalg.sqrtm, (0.5,), "definite"),
    "powmh": Case(
        lambda x: ops.powmh(x, 0.75), lambda x: scipy.linalg.fractional_matrix_power(x, 0.75), (0.75,), "definite"
    ),
    "logmh": Case(ops.logmh, scipy.linalg.logm, (), "definite"),
    "expmh": Case(ops.expmh, scipy.linalg.expm, (), "definite"),
}
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def draw(rng, case, dtype, condition=10, shape=None, count=2):
    rows, columns = shape or rng.integers(1, 8, 2)
    values = np.geomspace(1, 1 / condition, min(rows, columns) if case.shape == "any" else rows)
    if case.shape == "definite":
        return with_spectrum(rng, [values] * count, dtype)
    shape = (rows, columns if case.shape == "any" else rows)
    return np.stack([with_singular_values(rng, shape, values, dtype) for _ in range(count)])


def outputs_and_gradients(case, a, weights, **options):
    """Each output, then the gradient of each one's inner product with its weights."""

    def function(x):
        outputs = listed(case.function(x))
        return outputs + [opdef.gradients(pairing([y], [w]), x)[0] for y, w in zip(outputs, weights, strict=True)]

    return run(function, a, **options)


def weights_for(rng, case, a):
    return [random(rng, output.shape, output.dtype) for output in listed(run(case.function, a))]


@cases
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.filterwarnings("ignore:logm result may be inaccurate")
def test_values_and_gradients_match_scipy(case, dtype):
    rng = np.random.default_rng([list(CASES.values()).index(case), DTYPES.index(dtype)])
    rounding, wide = np.finfo(dtype).eps, np.result_type(dtype, float)
    for condition in 3, rounding**-0.2, rounding**-0.4:
        a = draw(rng, case, dtype, condition)
        expected = listed(each(case.reference)(a.astype(wide)))
        weights = [random(rng, value.shape, value.dtype) for value in expected]
        found = outputs_and_gradients(case, a, weights)
        change = random(rng, a.shape, wide) * 1e-3 / condition / a.shape[-1]
        change = change + change.mT.conj() if case.shape == "definite" else change
        moved = {step: listed(each(case.reference)(a + step * change)) for step in (-2, -1, 1, 2)}
        for index, (value, weight) in enumerate(zip(expected, weights, strict=True)):
            assert np.finfo(found[index].dtype).eps == rounding
            assert_allclose(found[index], value, atol=100 * rounding * condition)
            slope = sum(factor * moved[step][index] for step, factor in [(-2, 1), (-1, -8), (1, 8), (2, -1)]) / 12
            found_gradient = found[len(expected) + index]
            size = np.linalg.norm(found_gradient) * np.linalg.norm(change)
            error = abs(np.vdot(found_gradient, change).real - np.vdot(weight, slope).real)
            assert error <= size * (100 * rounding * condition + 1e-7) + 1e-13


@pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in CASES.items() if case.degrees])
@pytest.mark.parametrize("dtype", DTYPES)
def test_scale_does_not_matter(rng, case, dtype):
    single = np.finfo(dtype).bits == 32
    for shape in (3, 2), (2, 4):
        a = draw(rng, case, dtype, shape=shape)
        weights = weights_for(rng, case, a)
        plain = outputs_and_gradients(case, a, weights)
        for scale in (1e-25, 1e20) if single else (1e-200, 1e200):
            scaled = outputs_and_gradients(case, a * scale, weights)
            degrees = [*case.degrees, *(degree - 1 for degree in case.degrees)]
            for found, expected, degree in zip(scaled, plain, degrees, strict=True):
                assert_allclose(found / scale**degree, expected, atol=(1e-4 if single else 1e-12) * abs(expected).max())


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_only_shifts_the_logarithm(rng, scale):
    case = CASES["logmh"]
    a = draw(rng, case, "complex128", shape=(3, 3))
    weights = weights_for(rng, case, a)
    (value, slope), scaled = (outputs_and_gradients(case, x, weights) for x in (a, a * scale))
    assert_allclose(scaled[0], value + np.log(scale) * np.eye(3), atol=1e-11)
    assert_allclose(scaled[1] * scale, slope, atol=1e-11)


@cases
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_matrix_spoils_only_itself(rng, case, bad):
    a = draw(rng, case, "float64", shape=(3, 2), count=3)
    weights = weights_for(rng, case, a)
    clean = outputs_and_gradients(case, a, weights)
    a[1, 2, 0] = bad
    for found, expected in zip(outputs_and_gradients(case, a, weights), clean, strict=True):
        assert np.isnan(found[1]).all()
        assert_allclose(found[::2], expected[::2], atol=1e-13)


@cases
def test_empty_inputs(case):
    def function(x):
        outputs = listed(case.function(x))
        (first,) = opdef.gradients([abs(output) ** 2 for output in outputs], x)
        return [first, opdef.gradients(abs(first), x)[0], *outputs]

    for shape in [(0, 3, 3), (2, 0, 0), *([(2, 3, 0), (0, 3)] if case.shape == "any" else [])]:
        first, second, *outputs = run(function, np.zeros(shape, "complex64"))
        assert (first.shape, first.dtype, second.shape) == (shape, "complex64", shape)
        assert not any(output.any() for output in outputs)


@pytest.mark.parametrize("shape", [(2, 3, 0), (0, 3)])
def test_full_factors_of_an_empty_matrix_are_as_in_numpy(shape):
    a = np.zeros(shape)
    found = [*run(ops.svd, a), *run(lambda x: ops.qr(x, "complete"), a)]
    for value, expected in zip(found, [*np.linalg.svd(a), *np.linalg.qr(a, "complete")], strict=True):
        assert_array_equal(value, expected, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        ops.eigvalsh,
        ops.sqrtmh,
        ops.logmh,
        ops.expmh,
        lambda x, UPLO: ops.powmh(x, 1.5, UPLO),
        lambda x, UPLO: ops.cholesky(x, upper=UPLO == "U"),
        lambda x, UPLO: abs(ops.eigh_generalized(x * x, x, UPLO).eigenvectors),
    ],
)
@pytest.mark.parametrize("triangle", ["L", "U"])
def test_hermitian_inputs_read_one_triangle(rng, function, triangle):
    a = with_spectrum(rng, [1, 2, 4], "complex128")
    read = np.tri(3, dtype=bool) if triangle == "L" else np.tri(3, dtype=bool).T
    found, expected = (run(lambda x: function(x, triangle), x) for x in (np.where(read, a, np.nan), a))
    assert_allclose(found, expected, equal_nan=False)


@pytest.mark.parametrize("name", ["sqrtmh", "logmh", "powmh", "cholesky", "polar", "qr"])
@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_scale_does_not_matter_to_a_second_derivative(rng, name, dtype, scale):
    case = CASES[name]
    a = draw(rng, case, dtype, shape=(3, 3))
    weights, direction = random(rng, (2, 3, 3), dtype)

    def hessian_product(scale):
        """The weights and the direction undo the scale, so that the result can be represented."""

        def slope(x):
            loss = pairing(listed(case.function(x))[:1], [weights / scale ** (case.degrees or [0])[0]])
            return pairing(opdef.gradients(loss, x), [direction * scale])

        return gradient(slope, a * scale) * scale

    assert_near(hessian_product(scale), hessian_product(1), 2000 * np.finfo(dtype).eps)
