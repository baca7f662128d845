"""Derivatives at and near ties, against mpmath. Any warning fails a test, unless it asks for one."""

import functools
import warnings

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import ops
from tests.helpers import hermitian, random, with_spectrum
from tests.testing.planted import decomposition

W = np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])
X, M, I2 = np.array([[0.0, 1], [1, 0]]), np.array([[1.0, 2], [3, 4]]), np.eye(2)
B = np.array([0.3, -1.1, 0.7])
GAPS = [0, 1e-16, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 2e-5, 1e-4, 9e-4, 2e-3, 1e-2]


def grad(f):
    return lambda x: opdef.value_and_grad(f)(x)[1]


def H(x):
    return x.mT.conj()


def forward_over_reverse(f, x, direction):
    return opdef.jvp(grad(f), [x], [direction])[1]


def reverse_over_reverse(f, x, direction):
    return grad(lambda x: np.sum(np.real(np.conj(grad(f)(x)) * direction)))(x)


def reverse_over_forward(f, x, direction):
    return grad(lambda x: opdef.jvp(f, [x], [direction])[1])(x)


SECOND = [forward_over_reverse, reverse_over_reverse, reverse_over_forward]


def root(a, rebuild=lambda v, r: (v * r) @ H(v)):
    w, v = np.linalg.eigh(a)
    return np.sum(W * np.real(rebuild(v, np.sqrt(w))))


def polar_factor(f):
    u, _, vh = np.linalg.svd(f, full_matrices=False)
    return u @ vh


def projector(a, count):
    c = np.linalg.eigh(a)[1][:, :count]
    return c @ H(c)


def logsumexp(w):
    return np.log(np.sum(np.exp(w)))


@pytest.mark.parametrize(
    "rebuild",
    [
        lambda v, r: (v * r) @ v.mT,
        lambda v, r: v @ np.diag(r) @ v.T,
        lambda v, r: np.einsum("ik,k,jk->ij", v, r, v),
        lambda v, r: sum(r[k] * np.outer(v[:, k], v[:, k]) for k in range(3)),
        lambda v, r: (v[:, :1] * r[:1]) @ v[:, :1].T + (v[:, 1:] * r[1:]) @ v[:, 1:].T,
    ],
)
def test_row_17(rebuild):
    found = grad(lambda a: root(a, rebuild))(np.diag([1.0, 1, 4]))
    assert_allclose(found, [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]], rtol=1e-10)


def test_row_18():
    def rebuilt(a):
        u, s, vh = np.linalg.svd(a)
        return np.sum(M * (u @ np.diag(s) @ vh))

    assert_allclose(grad(rebuilt)(2 * I2), M, rtol=1e-10)
    assert_allclose(opdef.hessian(rebuilt)(2 * I2), 0, atol=1e-9)


@pytest.mark.parametrize("second", SECOND)
def test_rows_19_to_22(second):
    assert_allclose(second(lambda a: np.sum(np.linalg.eigvalsh(a) ** 1.5), I2, X), 0.75 * X, atol=1e-10)
    assert_allclose(second(lambda t: np.sum((np.linalg.svdvals(I2 + t * X) - 1) ** 2), 0.0, 1.0), 4, rtol=1e-10)
    for t in 0.0, 1e-30, 1e-17, 1e-12, 1e-8:
        assert_allclose(second(lambda t: logsumexp(np.linalg.eigvalsh(t * X)), t, 1.0), 1, rtol=1e-9)
    assert_allclose(second(lambda f: np.sum((f - polar_factor(f)) ** 2), I2, M), [[2, 5], [5, 8]], rtol=1e-9)


def test_row_23():
    expected = np.zeros((3, 3))
    expected[0, 2] = expected[2, 0] = -0.25
    assert_allclose(grad(lambda a: projector(a, 2)[0, 2])(np.diag([1.0, 1, 3])), expected, atol=1e-12)


@pytest.mark.parametrize(
    "loss",
    [
        lambda a: np.linalg.eigvalsh(a)[0],
        lambda a: projector(a, 1)[0, 1],
        lambda a: projector(a, 1)[0, 0],
        lambda a: np.sum(np.linalg.eigh(a)[1] ** 4),
        lambda a: np.linalg.svdvals(a).max() + np.linalg.svdvals(a)[0],
    ],
)
@pytest.mark.parametrize("derivative", [lambda f: grad(f)(I2), lambda f: opdef.jvp(f, [I2], [X])[1]])
def test_row_24_no_derivative_warns_once(loss, derivative):
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="its first derivative does not exist") as caught:
        assert np.isfinite(derivative(loss)).all()
    assert len(caught) == 1


def test_a_second_derivative_that_does_not_exist_says_its_order():
    def loss(a):
        w = np.linalg.eigvalsh(a)
        return (w[0] - 1) ** 2

    assert_allclose(grad(loss)(I2), 0)
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="its second derivative does not exist"):
        opdef.hessian(loss)(I2)


def whitened(a):
    w, v = np.linalg.eigh(a)
    return np.sum(np.linalg.eigvalsh((v / np.sqrt(w)).T @ W @ (v / np.sqrt(w))) ** 2)


def by_rayleigh_quotients(a):
    v = np.linalg.eigh(a)[1]
    return np.sum(W * ((v * np.sqrt(np.diag(v.T @ a @ v))) @ v.T))


@pytest.mark.parametrize("gap", [0, 1e-13])
@pytest.mark.parametrize(("loss", "cause"), [(whitened, "handed on to eigvalsh"), (by_rayleigh_quotients, "itself")])
def test_what_cannot_be_established_says_so(rng, loss, cause, gap):
    with pytest.warns(opdef.DegenerateSpectrumWarning, match=cause) as caught:
        grad(loss)(with_spectrum(rng, [1, 1 + gap, 4]))
    assert "cannot establish the first derivative" in str(caught[0].message)


def exact_derivatives(loss, a, direction):
    """The first two along the direction. `loss` takes an mpmath matrix."""
    with mpmath.workdps(80):
        step, start, way = mpmath.mpf(10) ** -25, mpmath.matrix(a.tolist()), mpmath.matrix(direction.tolist())
        behind, here, ahead = (mpmath.re(loss(start + k * step * way)) for k in (-1, 0, 1))
        return float((ahead - behind) / 2 / step), float((ahead - 2 * here + behind) / step**2)


def weighed(matrix):
    return sum(W[i, j] * matrix[i, j] for i in range(matrix.rows) for j in range(matrix.cols))


def mp_function(a, f):
    w, v = mpmath.eigh((a + a.H) / 2)
    return v * mpmath.diag(list(f(list(w)))) * v.H


def mp_softmax(w):
    return [mpmath.exp(x) / sum(map(mpmath.exp, w)) for x in w]


def mp_singular(a, f):
    u, s, vh = mpmath.svd(a, full_matrices=False)
    return u * mpmath.diag(list(map(f, s))) * vh


def softmax_of_diagonal(a):
    w, v = np.linalg.eigh(a)
    return np.sum(np.exp(w) / np.sum(np.exp(w)) * np.real(np.diag(H(v) @ W @ v)))


def solved(a):
    w, v = np.linalg.eigh(a)
    return np.real(W[0] @ (v @ ((H(v) @ B) / w)))


def unpacked(a):
    s0, s1, s2 = np.linalg.svdvals(a)
    return s0 * s1 + s1 * s2 + s0 * s2


def shrunk(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.sum(W[:, : a.shape[1]] * np.real((u * np.tanh(s)) @ vh))


def generalized(a):
    w, v = ops.eigh_generalized(LOWER @ a @ LOWER.T, LOWER @ LOWER.T + (a - np.eye(3)) * 0)
    return np.sum(W * np.real(LOWER.T @ (v * np.log(w)) @ H(v) @ LOWER))


def by_eig(a):
    w, v = np.linalg.eig(LOWER @ a @ np.linalg.inv(LOWER))
    return np.sum(W * np.real(np.linalg.inv(LOWER) @ (v * np.exp(w)) @ np.linalg.inv(v) @ LOWER))


LOWER = np.array([[1, 0, 0], [0.3, 1.2, 0], [-0.4, 0.2, 0.8]])
LOSSES = {
    "root": (root, lambda a: weighed(mp_function(a, lambda w: map(mpmath.sqrt, w)))),
    "softmax": (softmax_of_diagonal, lambda a: weighed(mp_function(a, mp_softmax))),
    "solve": (solved, lambda a: (mpmath.matrix(W[0]).T * mpmath.lu_solve(a, B.tolist()))[0]),
    "values": (
        lambda a: logsumexp(np.linalg.eigvalsh(a)),
        lambda a: mpmath.log(sum(map(mpmath.exp, mpmath.eigh(a, eigvals_only=True)))),
    ),
    "projector": (
        lambda a: np.sum(W * np.real(projector(a, 2))),
        lambda a: weighed(mp_function(a, lambda w: [1, 1, 0])),
    ),
    "generalized": (generalized, lambda a: weighed(mp_function(a, lambda w: map(mpmath.log, w)))),
    "eig": (by_eig, lambda a: weighed(mpmath.expm(a))),
    "unpacked": (
        unpacked,
        lambda a: (sum(s := mpmath.svd(a, compute_uv=False)) ** 2 - sum(x * x for x in s)) / 2,
    ),
    "svd": (shrunk, lambda a: weighed(mp_singular(a, mpmath.tanh))),
    "tall svd": (lambda a: shrunk(a[:, :2]), lambda a: weighed(mp_singular(a[:, :2], mpmath.tanh))),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", LOSSES)
def test_every_gap_in_every_mode(rng, name, dtype):
    loss, exact = LOSSES[name]

    @opdef.function
    def derivatives(a, direction):
        first = [np.vdot(grad(loss)(a), direction).real, opdef.jvp(loss, [a], [direction])[1]]
        return first, [np.vdot(second(loss, a, direction), direction).real for second in SECOND]

    spectra = [[1, 1 + gap, 2.5] for gap in GAPS]
    spectra += [] if name == "projector" else [[1, 1, 1], [1, 1 + 1e-9, 1 + 1e-4], [1, 1 + 5e-4, 1 + 1e-3]]
    for spectrum in spectra:
        a, direction = with_spectrum(rng, spectrum, dtype), hermitian(rng, (3, 3), dtype)
        a = (a + H(a)) / 2
        if name in ("svd", "tall svd", "unpacked", "eig"):
            direction = random(rng, (3, 3), dtype)
        if name == "tall svd":
            a = np.linalg.qr(a).Q * spectrum
        for found, expected in zip(derivatives(a, direction), exact_derivatives(exact, a, direction), strict=True):
            assert_allclose(found, expected, rtol=1e-8, atol=1e-8, err_msg=str(spectrum))


def root_hessian_times(a, direction):
    """From the Sylvester equations that the square root's derivatives satisfy."""
    w, v = np.linalg.eigh(a)

    def solve(right):
        return v @ (v.T @ right @ v / (np.sqrt(w)[:, None] + np.sqrt(w))) @ v.T

    return -solve(solve(W) @ solve(direction) + solve(direction) @ solve(W))


def test_in_eager_mode(rng):
    a, direction = with_spectrum(rng, [1, 1, 4]), hermitian(rng, (3, 3))
    x = opdef.to_tensor(a, requires_grad=True)
    (gradient,) = opdef.gradients(root(x), [x])
    assert_allclose(opdef.gradients(ops.sum(gradient * direction), [x])[0], root_hessian_times(a, direction), atol=1e-9)


@pytest.mark.parametrize("through", [opdef.vmap, lambda f: lambda a: opdef.scan(lambda c, x: (c, f(x)), 0.0, a)[1]])
@pytest.mark.parametrize("inside", [False, True])
def test_in_a_batch_with_untied_matrices(rng, through, inside):
    a, direction = with_spectrum(rng, [[1, 1, 4], [1, 2, 3], [2, 2, 2], [1, 3, 3 + 1e-7]]), hermitian(rng, (3, 3))
    if inside:
        found = through(lambda x: np.tensordot(opdef.hessian(root)(x), direction))(a)
    else:
        found = forward_over_reverse(lambda a: np.sum(through(root)(a)), a, np.stack([direction] * 4))
    assert_allclose(found, [root_hessian_times(x, direction) for x in a], atol=1e-9)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float64", 1e-200), ("float64", 1e200), ("float32", 1e-25), ("float32", 1)]
)
def test_scale_does_not_matter(dtype, scale):
    found = grad(root)(np.diag([scale, scale, 4 * scale]).astype(dtype)) * np.sqrt(scale)
    assert_allclose(found, [[0.5, 1, 1], [1, 2, 5 / 3], [1, 5 / 3, 1.5]], rtol=1e-10 if dtype == "float64" else 1e-4)


def test_a_function_that_is_steep_at_the_tie(rng):
    a, direction = with_spectrum(rng, [0, 0, 1]), hermitian(rng, (3, 3))
    found = forward_over_reverse(lambda a: root(a + 1e-4 * np.eye(3)), a, direction)
    assert_allclose(found, root_hessian_times(a + 1e-4 * np.eye(3), direction), rtol=1e-8)


def test_a_loop_warns_once_a_run():
    def loss(a):
        return opdef.scan(lambda total, k: (total + k * np.linalg.eigvalsh(a * k)[0], None), 0.0, np.arange(1.0, 9))[0]

    run = opdef.function(grad(loss))
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(I2), run(I2)
    assert len(caught) == 2


@pytest.mark.parametrize(
    "step",
    [
        lambda a, w, v: a + (v * np.tanh(w)) @ v.T / 50,
        lambda a, w, v: a + v[:, :2] @ v[:, :2].T / 50,
        lambda a, w, v: (v * w) @ v.T,
    ],
)
def test_a_chain_grows_linearly(step):
    def chain(a, count):
        for _ in range(count):
            a = step(a, *np.linalg.eigh(a))
        return np.sum(W * a)

    def size(graph_ops):
        return sum(1 + sum(size(body.nodes) for body in node.bodies().values()) for node in graph_ops)

    a, losses = np.diag([1.0, 1, 4]), [functools.partial(chain, count=count) for count in (5, 10, 15, 50)]
    sizes = [size(opdef.function(lambda a: reverse_over_reverse(f, a, W)).program(a).ops) for f in losses[:3]]  # noqa: B023
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0]
    slope = (losses[3](a + 1e-6 * W) - losses[3](a - 1e-6 * W)) / 2e-6
    assert np.vdot(grad(losses[3])(a), W) == pytest.approx(slope, rel=1e-7)


def test_a_users_decomposition_gets_the_same():
    mine = decomposition(lambda gaps: gaps == 0)

    def loss(a):
        w, v = mine.call(a)
        return np.sum(W * ((v * np.sqrt(w)) @ v.T))

    assert_allclose(
        forward_over_reverse(loss, np.diag([1.0, 1, 4]), W), root_hessian_times(np.diag([1, 1, 4]), W), 1e-8
    )


def test_a_mixed_derivative_warns_only_where_weights_can_part():
    def steepness(weights):
        return np.sum(grad(lambda a: np.sum(weights * np.linalg.eigvalsh(a) ** 2))(I2) * M)

    assert grad(steepness)(1.0) == pytest.approx(10)
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="tells them apart"):
        grad(steepness)(np.ones(2))


def test_a_saved_gradient_stays_exact_and_silent(tmp_path):
    opdef.save(opdef.function(grad(root)).program(np.eye(3)), tmp_path / "gradient.json")
    assert not opdef.validate(tmp_path / "gradient.json")
    (found,) = opdef.Executor().run(opdef.load(tmp_path / "gradient.json"), {"x": np.eye(3)})
    assert_allclose(found, W / 2, rtol=1e-10)


def test_the_limit_joins_the_stretch_and_a_fetched_plain_gradient_keeps_its_own_memory(rng):
    with opdef.program_guard(opdef.Program()) as program:
        a = opdef.data("a", [20_000, 3, 3], "float64")
        w, v = np.linalg.eigh(a)
        (gradient,) = opdef.gradients(np.sum(W * ((v * w[:, None] ** 2) @ v.mT)), [a])
    (plain,) = gradient.producer.inputs["Plain"]
    x = rng.standard_normal((20_000, 3, 3))
    x, executor = x + x.mT, opdef.Executor()
    x[12_345] = np.diag([1, 1, 4])
    assert "\n    a@GRAD: " in executor.explain(program, {"a": x}, [gradient])
    for _ in range(2):
        assert_allclose(executor.run(program, {"a": x}, [gradient])[0], x @ W + W @ x, atol=1e-7)
        assert not np.shares_memory(*executor.run(program, {"a": x[::-1] + W}, [gradient, plain]))


@pytest.mark.parametrize(
    "inside",
    [
        lambda f, a: opdef.scan(lambda total, x: (total + f(x), None), 0.0, a[None])[0],
        lambda f, a: opdef.cond(a[0, 0] > 0, f, np.sum, a),
    ],
)
def test_a_first_derivative_inside_a_body_is_checked_as_one(inside):
    def reading_the_values_again(a):
        v = np.linalg.eigh(a)[1]
        return np.sum(W * ((v * np.sqrt(np.diag(v.T @ a @ v))) @ v.T))

    with pytest.warns(opdef.DegenerateSpectrumWarning, match="cannot establish the first derivative"):
        grad(lambda a: inside(reading_the_values_again, a))(np.diag([1.0, 1, 4]))


def test_a_branch_that_the_executor_opens_stays_silent():
    def loss(a):
        return opdef.cond(np.array(True), lambda: projector(a, 2)[0, 2], lambda: a[0, 0])

    assert_allclose(grad(loss)(np.diag([1.0, 1, 3]))[0, 2], -0.25)
