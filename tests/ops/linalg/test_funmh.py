import itertools
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from opdef.core.errors import DegenerateSpectrumWarning
from opdef.ops.linalg.funmh import Funmh
from tests.helpers import build, finite_difference, gradient, hermitian, random, run, with_spectrum
from tests.ops.linalg.derivatives import assert_derivatives, each

W = np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])
GAPS = np.array([0, *np.logspace(-15, 1, 33)])
mp = mpmath.mp.clone()
mp.dps = 120


def divided_difference(f, *points):
    """In 120 digits, with repeated points moved apart by a relative 1e-30."""
    points = [mp.mpf(float(x)) + (abs(mp.mpf(float(x))) or 1) * mp.mpf(10) ** -30 * i for i, x in enumerate(points)]
    return float(mp.fsum(f(x) / mp.fprod(x - y for y in points if y is not x) for x in points))


def exact_differences(f, spectra):
    return np.array([[[divided_difference(f, a, b) for b in w] for a in w] for w in spectra])


def diagonal_matrices(spectra):
    """Their eigenvalues are exact, and the gradient of the sum of f(A) is the table of divided differences."""
    return spectra[..., None] * np.eye(spectra.shape[-1], dtype=spectra.dtype)


def same(f):
    return lambda w: f(ops, w), lambda w: f(mp, w)


# The function for opdef and for mpmath, a point, the unit of the gap above it, and a third eigenvalue.
SMOOTH = {
    "sqrt": (*same(lambda m, w: m.sqrt(w)), 1, 1, 4),
    "sqrt near 0": (*same(lambda m, w: m.sqrt(w)), 1e-30, 1e-20, 1),
    "log": (*same(lambda m, w: m.log(w)), 1, 1, 4),
    "log beside 1": (*same(lambda m, w: m.log(w)), 1e-12, 1e-12, 1),
    "log of tiny": (*same(lambda m, w: m.log(w)), 1e-100, 1e-100, 7e-100),
    "log of huge": (*same(lambda m, w: m.log(w)), 1e100, 1e100, 7e100),
    "exp": (*same(lambda m, w: m.exp(w)), 0, 1, -30),
    "exp of tiny": (*same(lambda m, w: m.exp(w)), 1e-12, 1e-12, 0),
    "steep": (*same(lambda m, w: m.exp(1e6 * (w - 1))), 1, 1e-5, 0.99999),
    "oscillating": (*same(lambda m, w: m.sin(50 * w)), 0.3, 1, -2),
    "offset": (*same(lambda m, w: 1e6 + m.exp(w)), 0.5, 1, 2),
    "cancelling": (*same(lambda m, w: m.log(1 + w)), 1e-9, 1, 0),
    "pole between": (*same(lambda m, w: 1 / w), 1, 1, -1),
    "undefined between": (*same(lambda m, w: m.sqrt(w * w - 1)), 2, 1, -3.5),
    "only on the hull": (*same(lambda m, w: m.sqrt(w - 1)), 1 + 1e-13, 1, 2),
    "entropy": (*same(lambda m, w: w * m.log(w)), 0.1, 0.01, 1e-20),
}


@pytest.mark.parametrize(("f", "exact", "point", "unit", "other"), SMOOTH.values(), ids=SMOOTH)
def test_every_divided_difference_at_every_gap(f, exact, point, unit, other):
    spectra = np.stack(np.broadcast_arrays(point, point + unit * GAPS, other), -1)
    found = gradient(lambda x: ops.funmh(x, f), diagonal_matrices(spectra))
    assert_allclose(found, exact_differences(exact, spectra), rtol=1e-8)


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "undefined between"])
def test_second_derivative_at_every_gap(rng, name):
    f, exact, point, unit, other = SMOOTH[name]
    gaps = unit * GAPS[::2]
    spectra = np.stack(np.broadcast_arrays(point, point + gaps, other), -1)
    spectra = np.concatenate([spectra, point + gaps[:, None] * [0, 0.3, 1]])
    first, second = abs(hermitian(rng, (2, 3, 3)))
    table = np.zeros((len(spectra), 3, 3, 3))
    for row, triple in itertools.product(range(len(spectra)), itertools.combinations_with_replacement(range(3), 3)):
        table[row, *np.transpose(list(itertools.permutations(triple)))] = divided_difference(
            exact, *spectra[row, [*triple]]
        )
    found = gradient(lambda x: opdef.gradients(ops.funmh(x, f) * first, x)[0] * second, diagonal_matrices(spectra))
    half, size = (np.einsum("bijk,ij,jk->bik", t, first, second) for t in (table, abs(table)))
    # So near the branch point, the limit is what a few roundings of an eigenvalue do to the answer.
    tolerance = 4 * 1.5 * np.spacing(point) / (point - 1) if name == "only on the hull" else 1e-7
    assert_allclose((found - half - half.mT) / (size + size.mT), 0, atol=tolerance)


KINKED = {
    "relu": (ops.relu, lambda w: max(w, 0), 0),
    "where": (lambda w: ops.where(w > 0, w, 0.1 * w), lambda w: max(w, 0.1 * w), 0),
    "abs": (lambda w: abs(w - 1), lambda w: abs(w - 1), 1),
    "maximum": (lambda w: ops.maximum(w, 1e-4), lambda w: max(w, 1e-4), 1e-4),
    "step": (lambda w: w > 1, lambda w: int(w > 1), 1),
    "narrow window": (lambda w: ops.clip(w, -1e-17, 1e-17), lambda w: min(max(w, -1e-17), 1e-17), 0),
}


@pytest.mark.parametrize(("f", "exact", "kink"), KINKED.values(), ids=KINKED)
def test_eigenvalues_on_both_sides_of_a_kink(f, exact, kink):
    spectra = kink + GAPS[1:, None] * [-0.4, 0.6, 0.6, 0.9]
    found = gradient(lambda x: ops.funmh(x, f), diagonal_matrices(spectra))
    assert_allclose(found, exact_differences(exact, spectra), rtol=1e-8, atol=1e-30)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e20])
@pytest.mark.parametrize(("function", "exact"), [(ops.sqrtmh, mp.sqrt), (ops.logmh, mp.log)])
def test_single_precision_at_every_gap(function, exact, scale):
    spectra = (scale * (1 + GAPS[:, None] * [0, 1])).astype("float32")
    assert_allclose(gradient(function, diagonal_matrices(spectra)), exact_differences(exact, spectra), rtol=3e-5)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_square_root_in_a_random_basis_solves_its_sylvester_equation(rng, dtype):
    a = with_spectrum(rng, 1 + GAPS[:, None] * [0, 0, 1] + [0, 3, 0], dtype)
    expected = [scipy.linalg.solve_sylvester(root, root, W.astype(dtype)) for root in each(scipy.linalg.sqrtm)(a)]
    assert_allclose(gradient(lambda x: (ops.sqrtmh(x) * W).real, a), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        (np.diag([1.0, 1, 4]), [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]]),
        (np.eye(3) + 1, np.array([[13, 37, 73], [37, 115, 151], [73, 151, 187]]) / 108),
    ],
)
def test_square_root_at_exact_ties(a, expected):
    assert_allclose(gradient(lambda x: W * ops.sqrtmh(x), a), expected, rtol=1e-13)


def spectral(f, a):
    w, v = np.linalg.eigh(a)
    return (v * f(w)[..., None, :]) @ v.mT.conj()


# Each takes a namespace, the eigenvalues and a trainable value, whose starting point follows.
CLOSURES = {
    "exponent": (lambda m, w, p: w**p, 0.3),
    "exponent at which f is constant": (lambda m, w, p: w**p, 0.0),
    "weight of a term that is off": (lambda m, w, p: w + p * m.sin(3 * w), 0.0),
    "shift": (lambda m, w, p: m.log(w + p), 0.5),
    "behind a mask": (lambda m, w, p: w * m.where(w > 2, 1, p), 0.2),
    "one for each matrix": (lambda m, w, p: m.tanh(w * p), [[0.3], [0.5]]),
    "wider than the batch": (lambda m, w, p: m.exp(w * p), [[[0.3]], [[-0.5]]]),
    "time evolution": (lambda m, w, p: m.exp(1j * p * w), 0.7),
    "complex": (lambda m, w, p: 1 / (w - p), 1 + 2j),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", CLOSURES)
def test_derivatives_at_ties_with_a_trainable_value(rng, name, dtype):
    f, start = CLOSURES[name]
    assert_derivatives(
        rng,
        lambda x, p: ops.funmh(x, lambda w: f(ops, w, p)),
        lambda x, p: spectral(lambda w: f(np, w, p), x),
        with_spectrum(rng, [[1, 1, 3], [1, 1 + 1e-11, 1 + 1e-6]], dtype),
        np.array(start),
        hermitian=True,
        symbolic=False,
    )


def normalised(m, w):
    return m.exp(w) / m.sum(m.exp(w), -1, keepdims=True)


def test_a_function_may_read_a_reduction_of_the_spectrum(rng):
    def function(x):
        return ops.funmh(x, lambda w: normalised(ops, w))

    def reference(x):
        return spectral(lambda w: normalised(np, w), (x + x.T) / 2)

    assert_derivatives(rng, function, reference, with_spectrum(rng, [1, 2, 3]), hermitian=True)
    tied = np.diag([1.0, 1, 2])
    expected = finite_difference(lambda x: np.sum(reference(x) * W), tied)
    assert_allclose(gradient(lambda x: function(x) * W, tied), expected, atol=1e-8)
    ahead, behind = (gradient(lambda x: function(x) * W, tied + step) for step in (1e-5, -1e-5))
    second = gradient(lambda x: opdef.gradients(function(x) * W, x)[0], tied)
    assert_allclose(second, (ahead - behind) / 2e-5, atol=1e-7)


def test_a_trainable_value_is_accurate_at_every_gap_in_either_order():
    def mixed(x, p):
        by_x, by_p = opdef.gradients(ops.powmh(x, p), [x, p])
        return opdef.gradients(by_p, x)[0], opdef.gradients(by_x[:, 0, 1], p)[0]

    spectra = 2 + GAPS[:, None] * [0, 1]
    by_x, by_p = run(mixed, diagonal_matrices(spectra), np.full(len(GAPS), 0.5))
    expected = exact_differences(lambda w: mp.sqrt(w) * mp.log(w), spectra)
    assert_allclose(by_x, expected, rtol=1e-8)
    assert_allclose(by_p, expected[:, 0, 1], rtol=1e-8)


def test_third_derivative_is_exact_away_from_ties_and_at_one(rng):
    def third(x):
        result = ops.funmh(x, ops.sin)
        for _ in range(3):
            (result,) = opdef.gradients(result * W, x)
        return result

    def second(x):
        return opdef.gradients(opdef.gradients(ops.funmh(x, ops.sin) * W, x)[0] * W, x)[0]

    a, step = np.diag([-1.0, 0, 1]), 1e-6 * W
    assert_allclose(run(third, a), (run(second, a + step) - run(second, a - step)) / 2e-6, rtol=1e-6)
    assert_allclose(run(third, np.eye(3)), -np.cos(1) * W @ W @ W, rtol=1e-8)


def two_derivatives(x, p):
    loss = ops.funmh(x, lambda w: ops.where(w > 2, w**p, ops.log(w + p))) * W
    first = opdef.gradients(loss, [x, p])
    return [*first, *opdef.gradients(ops.sum(first[0] * W) + first[1], [x, p])]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_eager_mode_and_symbolic_shapes_agree_with_a_fixed_program(dtype):
    arrays = np.stack([np.diag([1, 1, 4]), np.eye(3) + 1]).astype(dtype), np.array(0.3)
    expected = run(two_derivatives, *arrays)
    eager = two_derivatives(*(opdef.to_tensor(array, requires_grad=True) for array in arrays))
    for found in eager, run(two_derivatives, *arrays, symbolic=True):
        for value, wanted in zip(found, expected, strict=True):
            assert_allclose(value, wanted, rtol=100 * np.finfo(dtype).eps)


def test_eager_exponent_beside_a_fixed_matrix():
    p = opdef.to_tensor(0.5, requires_grad=True)
    assert_allclose(opdef.gradients(ops.powmh(np.diag([4.0, 4]), p), p)[0], 4 * np.log(4))


def test_a_loaded_program_can_be_differentiated(tmp_path):
    program, feed, root = build(lambda x, p: ops.powmh(x, p) * W, np.diag([1.0, 1, 4]), 0.5, symbolic=True)
    opdef.save(program, tmp_path / "root.json", [root])
    loaded = opdef.load(tmp_path / "root.json")
    gradients = opdef.gradients(loaded.var(root.name), [loaded.var("x0"), loaded.var("x1")])
    opdef.save(loaded, tmp_path / "gradient.json", gradients)
    by_x, by_p = opdef.Executor().run(opdef.load(tmp_path / "gradient.json"), feed)
    assert_allclose(by_x, [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]])
    assert_allclose(by_p, 12 * np.log(4))


def test_f_is_called_once_so_it_may_make_parameters():
    def function(x):
        return ops.funmh(x, lambda w: w * opdef.parameter("gain", 2.0))

    assert_allclose(gradient(function, np.eye(2)), np.full((2, 2), 2))


def test_rounding_inside_a_composite_is_counted():
    class Versine(opdef.OpMaker, type="versine"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    @opdef.composite(Versine)
    def versine(X):
        return 1 - ops.cos(X)

    spectra = 1e-4 + GAPS[:, None] * [0, 1]
    found = gradient(lambda x: ops.funmh(x, Versine.call), diagonal_matrices(spectra))
    assert_allclose(found, exact_differences(lambda w: 1 - mp.cos(w), spectra), rtol=1e-8)


@pytest.mark.parametrize("function", [ops.sqrtmh, lambda x: ops.powmh(x, 0.5)])
def test_root_of_a_singular_matrix_warns_and_is_exact_for_changes_that_keep_the_rank(rng, function):
    def root(y):
        u, s, _ = np.linalg.svd(y, full_matrices=False)
        return (u * s) @ u.T

    factors = random(rng, (8, 3, 1))
    assert np.linalg.eigvalsh(factors @ factors.mT).min() < 0
    assert_allclose(run(lambda y: function(y @ y.mT), factors), each(root)(factors), atol=1e-7)
    with pytest.warns(DegenerateSpectrumWarning, match="no finite derivative"):
        found = gradient(lambda y: function(y @ y.mT) * W, factors)
    assert_allclose(found, finite_difference(lambda y: np.sum(each(root)(y) * W), factors), atol=1e-5)


def test_whole_powers_take_any_eigenvalue():
    a = np.diag([-1e-20, -2, 1])
    assert_allclose(run(lambda x: ops.powmh(x, -1), a), np.linalg.inv(a))
    assert_allclose(run(lambda x: ops.powmh(x, -1), a[::2, ::2]), np.diag([-1e20, 1]))
    assert_allclose(gradient(lambda x: ops.powmh(x, 2), a), np.add.outer(a.diagonal(), a.diagonal()))


@pytest.mark.parametrize(
    ("function", "eigenvalue", "value"), [(ops.sqrtmh, -1, "nan"), (ops.logmh, 0, "-inf"), (ops.expmh, 800, "inf")]
)
def test_an_eigenvalue_outside_the_domain_is_refused(function, eigenvalue, value):
    message = rf"batch index \[1\] has the eigenvalue {eigenvalue}, at which the function is {value}"
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        run(function, diagonal_matrices(np.array([[1.0, 2], [1, eigenvalue]])))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        ("sqrt", "f must be a function"),
        (lambda w: 2.0, "it returned float"),
        (ops.sum, r"it returned shape \[\]"),
        (lambda w: ops.cumsum(w, -1), "f is not elementwise"),
    ],
)
def test_what_is_not_an_elementwise_function_is_refused(f, message):
    with pytest.raises(opdef.OpdefError, match=f"funmh: .*{message}"):
        gradient(lambda x: ops.funmh(x, f), np.eye(2))


def test_f_may_be_a_function_of_numpy(compute):
    swap = np.array([[0.0, 1], [1, 0]])
    np.testing.assert_allclose(
        compute(lambda x: ops.funmh(x, np.exp), swap), np.cosh(1) * np.eye(2) + np.sinh(1) * swap
    )


def test_weights_that_tell_tied_eigenvalues_apart_warn():
    with pytest.warns(DegenerateSpectrumWarning, match="no finite derivative"):
        gradient(lambda x: ops.funmh(x, lambda w: w * np.array([1.0, 2])), np.eye(2))


def test_one_by_one_matrices():
    assert_allclose(
        gradient(lambda x: opdef.gradients(ops.logmh(x), x)[0], [[[2.0]], [[4.0]]]), [[[-1 / 4]], [[-1 / 16]]]
    )


def test_what_stands_around_the_node_does_not_change_its_gradient_at_a_tie(rng):
    a, weights = np.diag([1.0, 1.0, 4.0]), np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])

    def loss(x):
        w, v = ops.eigh(x)
        untouched = [ops.reshape(value, value.shape) for value in (v, w, ops.sqrt(w))]
        return weights * Funmh.call(*untouched, x, f=ops.sqrt)

    np.testing.assert_allclose(gradient(loss, a), [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]])


def test_a_format_1_file_gets_its_function_back_and_keeps_two_derivatives_at_a_tie(tmp_path):
    # The release saved the sum of w * x**t, and its gradient by x.
    program = opdef.load(Path(__file__).parents[2] / "files" / "samples" / "funmh_format_1.json")
    loss, saved = map(program.var, program.fetch_names)
    w, x, t = map(program.var, "wxt")
    with opdef.program_guard(program):
        fetches = [saved, *opdef.gradients(loss, [x, t]), *opdef.gradients(saved, x, w)]
    opdef.save(program, tmp_path / "again.json", fetches)
    weights = np.array([[1.0, 2.0], [2.0, 3.0]])
    found = opdef.Executor().run(opdef.load(tmp_path / "again.json"), {"x": 2 * np.eye(2), "t": 3, "w": weights})
    expected = [12 * weights, 12 * weights, 4 * 8 * np.log(2), 12 * weights @ weights]
    for one, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, right, rtol=1e-6)


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_vmap_keeps_two_derivatives_at_a_tie(rng, in_axes):
    matrices, powers = with_spectrum(rng, [[1, 1, 4], [2, 2, 2], [1, 3, 3]]), np.array([0.3, 0.5, 0.7])
    arrays = [array if axis == 0 else array[0] for array, axis in zip((matrices, powers), in_axes, strict=True)]
    found = opdef.vmap(two_derivatives, in_axes)(*arrays)
    for at in range(3):
        entry = (array[at] if axis == 0 else array for array, axis in zip(arrays, in_axes, strict=True))
        for batched, expected in zip(found, run(two_derivatives, *entry), strict=True):
            assert_allclose(batched[at], expected, atol=1e-10)
    summed = gradient(lambda x: opdef.vmap(ops.sqrtmh)(x) * W, np.diag([1.0, 1, 4]) * np.ones((2, 1, 1)))
    assert_allclose(summed[1], [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]])


@pytest.mark.parametrize("eager", [False, True])
def test_row_26_orthogonal_states_have_no_fidelity(eager):
    def fidelity(rho, sigma):
        root = ops.sqrtmh(rho)
        return ops.trace(ops.sqrtmh(root @ sigma @ root)) ** 2

    states = [np.outer(state, state) for state in ([0.28, 0.96], [-0.96, 0.28])]
    assert abs(float(fidelity(*states) if eager else run(fidelity, *states))) < 1e-15
    with pytest.raises(opdef.InvalidArgumentError, match="has the eigenvalue -1e-20"):
        run(ops.sqrtmh, np.diag([1e-20, -1e-20]))


@pytest.mark.parametrize("root", [ops.sqrtmh, lambda x: ops.powmh(x, 0.5)])
def test_an_eigenvalue_within_rounding_of_zero_is_zero_whichever_its_sign(rng, root):
    matrices = with_spectrum(rng, [[0, 1, 1]] * 20)
    assert set(np.sign(np.linalg.eigvalsh(matrices)[:, 0])) >= {-1, 1}
    assert_allclose(run(root, matrices), matrices, atol=1e-14)
    for matrix in matrices:
        with pytest.warns(DegenerateSpectrumWarning, match="no finite derivative"):
            assert abs(gradient(root, matrix)).max() < 10
        with pytest.raises(opdef.InvalidArgumentError, match="the function is -inf"):
            run(ops.logmh, matrix)
    assert_allclose(run(root, np.diag([1, 1e-40])), np.diag([1, 1e-20]))
    assert_allclose(run(lambda x: ops.funmh(x, ops.sqrt), matrices), matrices, atol=1e-7)


def test_a_function_of_ones_own_gets_zero_for_rounding_unless_it_has_no_value_there():
    a = np.array([[0.5, 0.5], [0.5, 0.5 + 2**-50]])  # Its eigenvalues are 1 and 2**-51.
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="no finite derivative"):
        root, gradient = opdef.value_and_grad(lambda x: ops.funmh(x, ops.sqrt)[0, 0])(a)
    assert root == pytest.approx(0.5, abs=1e-14)
    assert abs(gradient).max() < 1
    assert abs(ops.funmh(a, lambda w: w * ops.log(w)).numpy()).max() < 1e-13


@pytest.mark.parametrize("f", [lambda w: w * ops.log(w), lambda w: ops.where(w > 0, w * ops.log(w), 0), ops.log])
def test_rounding_at_which_the_function_keeps_a_value_gives_no_plausible_gradient(compute, f):
    def gradient(x):
        return opdef.gradients(ops.trace(ops.funmh(x, f)), [x])[0]

    with pytest.warns(opdef.DegenerateSpectrumWarning, match="no finite derivative"):
        found = compute(gradient, np.array([[0.5, 0.5], [0.5, 0.5 + 2**-50]]))
    # Each f has slope 1 at the eigenvalue 1, which leaves the projector on its vector.
    assert_allclose(found, np.full((2, 2), 0.5), 1e-12)
