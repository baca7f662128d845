"""`scan`, `cond`, `while_loop` and `fixed_point`, against closed forms and the same code unrolled."""

import signal
import tracemalloc

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.graph.drawing import to_dot
from tests.helpers import build, finite_difference, run

XS = np.array([[0.5, -1.0], [2.0, 0.25], [-0.75, 1.5]])
W = np.array([[0.5, 0.2], [-0.3, 0.8]])


def network(w, xs, reverse=False):
    last, ys = opdef.scan(lambda h, x: (ops.tanh(w @ h + x), h * x), xs[0], xs, reverse=reverse)
    return ops.sum(last) + ops.sum(ys**2)


def unrolled(w, xs, reverse=False, xp=np):
    h, total = xs[0], 0
    for t in range(len(XS))[:: -1 if reverse else 1]:
        h, total = xp.tanh(w @ h + xs[t]), total + xp.sum((h * xs[t]) ** 2)
    return xp.sum(h) + total


def square_root(a):
    return opdef.while_loop(lambda x: abs(x * x - a) > 1e-13 * a, lambda x: (x + a / x) / 2, a)


def kepler(mean, e):
    return opdef.fixed_point(lambda angle: mean + e * ops.sin(angle), mean)


def derivatives(f, order=3):
    def all_orders(x):
        found = [f(x)]
        for _ in range(order):
            found += opdef.gradients(found[-1], x)
        return found

    return all_orders


def test_scan_takes_and_returns_nested_values_and_numpy_arrays():
    def step(carry, x):
        return {"count": carry["count"] + 1, "sum": carry["sum"] + x[0] * x[1]}, [carry["sum"], None]

    carry, (sums, nothing) = opdef.scan(step, {"sum": 0, "count": 0}, (XS[:, 0], XS[:, 1]))
    assert (carry, nothing, type(sums)) == ({"sum": XS.prod(1).sum(), "count": 3}, None, np.ndarray)
    np.testing.assert_array_equal(sums, [0, -0.5, 0])


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_gradient(compute, reverse):
    def both(w, xs):
        loss = network(w, xs, reverse)
        return [loss, *opdef.gradients(loss, [w, xs])]

    loss, dw, dxs = compute(both, W, XS)
    np.testing.assert_allclose(loss, unrolled(W, XS, reverse))
    np.testing.assert_allclose(dw, finite_difference(lambda w: unrolled(w, XS, reverse), W), rtol=1e-7)
    np.testing.assert_allclose(dxs, finite_difference(lambda xs: unrolled(W, xs, reverse), XS), rtol=1e-7)


def test_every_loop_has_derivatives_of_any_order(compute):
    def fifth_power(x):
        return opdef.scan(lambda product, _: (product * x, None), 1.0, length=5)[0]

    x = np.array(2.0)
    np.testing.assert_allclose(compute(derivatives(fifth_power), x), [32, 80, 160, 240])
    root = 2**0.5 * np.array([1, 1 / 4, -1 / 16, 3 / 64])
    np.testing.assert_allclose(compute(derivatives(square_root), x), root, rtol=1e-9)
    by_iteration = derivatives(lambda a: opdef.fixed_point(lambda z: (z + a / z) / 2, 1.0))
    np.testing.assert_allclose(compute(by_iteration, x), root, rtol=1e-9)
    cube = derivatives(lambda x: opdef.cond(x > 0, lambda v: v * x * x, ops.sin, x))
    np.testing.assert_allclose(compute(cube, x), [8, 12, 12, 6])


def test_forward_derivatives_and_hessians():
    expected = opdef.hessian(lambda w: unrolled(w, ops.stack(list(XS)), xp=ops))(W)
    np.testing.assert_allclose(opdef.hessian(network)(W, XS), expected)
    np.testing.assert_allclose(opdef.jvp(square_root, (4.0,), (1.0,)), [2, 0.25])
    np.testing.assert_allclose(opdef.hessian(square_root)(4.0), -1 / 32)
    angle, slope = opdef.jvp(lambda mean: kepler(mean, 0.3), (1.0,), (1.0,))
    np.testing.assert_allclose([angle - 0.3 * np.sin(angle), slope], [1, 1 / (1 - 0.3 * np.cos(angle))])
    np.testing.assert_allclose(opdef.jvp(lambda x: opdef.cond(x > 0, ops.sqrt, ops.sin, x), (4.0,), (1.0,)), [2, 0.25])


def test_a_python_number_takes_the_dtype_of_the_steps():
    xs = np.full(3, 0.1, np.float32)
    (a, b), _ = opdef.scan(lambda carry, x: ((carry[1], carry[1] + x), None), (0, 0.0), xs)
    assert (a.dtype, b.dtype) == (np.float32, np.float32)
    assert opdef.cond(True, lambda: 0, lambda: xs[0]).dtype == np.float32
    total, _ = opdef.scan(lambda total, x: (total * x + np.float64(0.1), None), 0.0, np.ones(3, np.float32))
    assert total == 0.1 + 0.1 + 0.1


def test_no_steps_and_symbolic_lengths():
    def total(xs, a):
        carry, ys = opdef.scan(lambda c, x: (c + ops.inv(a) @ x, c), ops.ones((2,)), xs)
        return [carry, ys, *opdef.gradients(carry, a)]

    carry, ys, gradient = run(total, np.zeros((0, 2)), np.zeros((2, 2)), symbolic=True)
    assert (carry.tolist(), ys.shape, gradient.tolist()) == ([1, 1], (0, 2), [[0, 0], [0, 0]])
    steps = opdef.function(lambda x: opdef.scan(lambda c, _: (c + 1, c), 0, length=x.shape[0])[1], shapes={"x": ["T"]})
    assert [steps(np.ones(n)).tolist() for n in (2, 3)] == [[0, 1], [0, 1, 2]]
    inverse = opdef.function(lambda a, n: opdef.while_loop(lambda x: x < n, lambda x: x + ops.inv(a)[0, 0], 0.0))
    assert (inverse(np.zeros((1, 1)), 0.0), inverse(np.full((1, 1), 0.5), 3.0)) == (0, 4)


def test_the_size_of_a_program_does_not_depend_on_the_steps():
    texts = [str(opdef.function(opdef.value_and_grad(network)).program(W, np.ones((n, 2)))) for n in (3, 3000)]
    assert len(texts[0].splitlines()) == len(texts[1].splitlines())


def test_a_long_single_precision_gradient_is_summed_well():
    def loss(w):
        return ops.sum(opdef.scan(lambda _, x: (None, w * x), None, np.full(5000, 0.1, np.float32))[1])

    np.testing.assert_allclose(opdef.value_and_grad(loss)(np.float32(1))[1], 500, rtol=2e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: opdef.scan(lambda c, x: (c + x, x), 0.0, XS),
            r"scan: carry comes into f as float64\[\].*float64\[2\]",
        ),
        (
            lambda: opdef.scan(lambda c, x: ({"a": c["a"] + x}, x), {"a": np.ones(2, "f")}, XS),
            r"carry.a .*float32\[2\].*float64\[2\]",
        ),
        (lambda: opdef.scan(lambda c, x: c, XS[0], XS), r"must return a pair, \(carry, y\), not float64\[2\]"),
        (lambda: opdef.scan(lambda c, x: ((c, c), x), XS[0], XS), "init gives carry, but f gives carry.0, carry.1"),
        (lambda: opdef.scan(lambda c, x: (c, x), 0, (XS, XS[:2])), "xs.0 has 3, xs.1 has 2"),
        (lambda: opdef.scan(lambda c, x: (c, x), 0, [1.0, 2.0]), "needs np.array"),
        (lambda: opdef.scan(lambda c, x: (c, x), 0), "needs a length"),
        (lambda: opdef.scan(lambda c, x: (c, x), 0, length=-1), "from 0 up"),
        (lambda: opdef.scan(lambda c, x: (c, ops.nonzero(x)), 0, XS), "depends on values"),
        (lambda: opdef.cond(True, lambda: XS, lambda: XS[0]), r"float64\[3, 2\] from true_fun, but float64\[2\]"),
        (lambda: opdef.cond(XS > 0, lambda: 1, lambda: 2), r"one value with no dims, not bool\[3, 2\]"),
        (lambda: opdef.cond(True, XS, XS), "true_fun must be a function"),
        (lambda: opdef.while_loop(lambda x: x[0] < 1, lambda x: x[:1], XS[0]), r"float64\[2\].*float64\[1\]"),
        (lambda: opdef.fixed_point(lambda z: z, np.arange(2)), "int64"),
    ],
)
def test_what_is_refused_when_it_is_built(call, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        call()


def test_an_error_names_the_step_and_the_line():
    def step(total, a):
        return total + ops.inv(a), None

    with pytest.raises(opdef.OpdefError, match=r"(?s)inv: .*singular.*test_control.py.*at step 2, inside body of scan"):
        opdef.scan(step, np.zeros((1, 1)), np.array([1.0, 2, 0, 3]).reshape(4, 1, 1))
    with pytest.raises(opdef.OpdefError, match="at step 3, inside body of while_loop"):
        opdef.while_loop(lambda a: a[0, 0] > -1, lambda a: a - 1 + 0 * ops.inv(a), np.full((1, 1), 3.0))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_stops_an_endless_loop():
    endless = opdef.function(lambda x: opdef.while_loop(lambda x: x > 0, lambda x: x * 1.0001 + 1, x))
    assert endless(0.0) == 0
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with pytest.raises(KeyboardInterrupt):
            endless(1.0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert endless(-1.0) == -1


@pytest.fixture
def counted():
    class Counted(opdef.OpMaker, type="counted"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    calls = []

    @opdef.kernel(Counted)
    def count(ctx, X):
        calls.append(X.shape)
        return X + 0

    return Counted.call, calls


def test_unused_results_are_not_computed_and_invariants_only_once(counted):
    op, calls = counted

    def loops(w, xs):
        (h, _), _ = opdef.scan(lambda c, x: ((op(w) @ c[0] + x, op(c[1])), op(x)), (xs[0], xs[0]), xs)
        h, *_ = opdef.while_loop(
            lambda c: c[1] < 3, lambda c: (op(c[3] * 2) @ c[0], c[1] + 1, op(c[2]), c[3]), (h, 0, h, w)
        )
        return opdef.cond(h[0] > -1e9, lambda: (h, op(h)), lambda: (op(h), h))[0]

    expected = XS[0]
    for x in XS:
        expected = W @ expected + x
    np.testing.assert_allclose(run(loops, W, XS), np.linalg.matrix_power(2 * W, 3) @ expected)
    assert calls == [(2, 2), (2, 2)]


def test_an_impure_op_runs_at_every_step():
    class Tick(opdef.OpMaker, type="tick", pure=False):
        X = opdef.Input("")
        Out = opdef.Output("")

    ticks = iter(range(9))
    opdef.kernel(Tick)(lambda ctx, X: X + next(ticks))
    assert run(lambda x: opdef.scan(lambda *_: (None, Tick.call(x)), None, length=3)[1], 0.0).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("steps", "reverse"), [(400, False), (411, False), (411, True)])
def test_a_scan_that_would_not_fit_recomputes_from_checkpoints(rng, steps, reverse, code):
    def loss(scale, xs):
        h, ys = opdef.scan(lambda h, x: (ops.sin(h * scale + x), ops.sum(h)), scale, xs, reverse=reverse)
        return ops.sum(h) + ops.sum(ys**2)

    both = opdef.function(opdef.value_and_grad(loss, (0, 1)))
    arguments = rng.uniform(0.5, 1, 2000), rng.standard_normal(steps)
    expected = both(*arguments)[1]
    with opdef.flags(memory_limit=1_500_000):
        both(*arguments)
        tracemalloc.start()
        found = both(*arguments)[1]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2_000_000 < steps * arguments[0].nbytes / 3
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9)


def test_under_vmap_the_other_branch_raises_nothing_and_adds_no_nan():
    def f(a, scale):
        return opdef.cond(a[0, 0] > 0, lambda: scale * ops.sqrt(ops.inv(a)[0, 0]), lambda: 2 * a[0, 0])

    both = opdef.function(opdef.value_and_grad(lambda a, s: ops.sum(opdef.vmap(f, (0, None))(a, s)), (0, 1)))
    total, (da, dscale) = both(np.array([-9.0, 0, 4]).reshape(3, 1, 1), 1.0)
    np.testing.assert_allclose([total, *da.ravel(), dscale], [-17.5, 2, 2, -1 / 16, 0.5])
    np.testing.assert_allclose(both(np.zeros((2, 1, 1)), 1.0)[1][0].ravel(), 2)
    assert both(np.zeros((0, 1, 1)), 1.0)[0] == 0


def test_under_vmap_each_entry_takes_its_own_number_of_steps():
    a = np.array([1.0, 4.0, 1e6])
    np.testing.assert_allclose(opdef.vmap(opdef.value_and_grad(square_root))(a), [a**0.5, [1, 0.25, 5e-4]])
    np.testing.assert_allclose(opdef.vmap(opdef.hessian(square_root))(a[1:]), -0.25 * a[1:] ** -1.5, rtol=1e-7)
    gradient = opdef.value_and_grad(lambda a: ops.sum(opdef.vmap(square_root)(a)))(a)[1]
    np.testing.assert_allclose(gradient, [1, 0.25, 5e-4])
    means = np.array([1e-9, 1.0, 2.0])
    angles, slopes = opdef.vmap(opdef.value_and_grad(kepler), (0, None))(means, 0.3)
    np.testing.assert_allclose([angles - 0.3 * np.sin(angles), slopes], [means, 1 / (1 - 0.3 * np.cos(angles))])


def test_a_fixed_point_that_does_not_converge_gives_its_residual():
    with pytest.raises(opdef.PreconditionNotMetError, match=r"fixed_point: .*after 20 steps the residual is 1,"):
        opdef.fixed_point(lambda z: z + 1, 0.0, max_steps=20)
    with pytest.raises(opdef.PreconditionNotMetError, match=r"batch entry \[1\].*residual is nan"):
        opdef.vmap(lambda a: opdef.fixed_point(ops.sqrt, a))(np.array([2.0, -1.0]))
    # It starts on a solution that repels, so only the way back fails.
    with pytest.raises(opdef.PreconditionNotMetError, match=r"(?s)did not converge.*gradient of fixed_point"):
        opdef.value_and_grad(lambda a: opdef.fixed_point(lambda z: 2 * z - a, a))(1.0)
    assert abs(opdef.fixed_point(lambda z: z / 2, 1.0)) < 1e-20


def test_loops_nest_and_train_a_parameter():
    with opdef.program_guard(opdef.Program()) as program:
        k = opdef.parameter("k", 1.5)

        def step(total, x):
            return total + opdef.cond(x > 0, lambda: square_root(k * x), lambda: 0.0), None

        loss = (opdef.scan(step, 0.0, np.array([1.0, -1, 4]))[0] - 6) ** 2
        update = opdef.optim.SGD(0.6).minimize(loss)
    executor = opdef.Executor()
    for _ in range(30):
        executor.run(program, fetch_list=update)
    np.testing.assert_allclose(executor.scope["k"], 4)


def everything(w, xs):
    loss = network(w, xs) + square_root(2 + w[0, 0]) + kepler(w[0, 1], 0.3)
    return [loss, *opdef.gradients(loss, [w, xs])]


def test_loops_run_on_a_device(strict_place):
    for a, b in zip(run(everything, W, XS, place=strict_place), run(everything, W, XS), strict=True):
        np.testing.assert_allclose(a, b)


def test_loops_print_draw_validate_and_save(tmp_path):
    program, feed, outputs = build(everything, W, XS, symbolic=True)
    opdef.save(program, tmp_path / "loops.json", fetch_list=outputs)
    assert not opdef.validate(tmp_path / "loops.json")
    loaded = opdef.load(tmp_path / "loops.json")
    assert "body=block 1" in str(loaded)
    assert 'label="body of scan"' in to_dot(loaded)
    for a, b in zip(opdef.Executor(optimize=False).run(loaded, feed), run(everything, W, XS), strict=True):
        np.testing.assert_allclose(a, b)


def test_profile_and_explain_look_inside_loops_and_stretches():
    class Halve(opdef.OpMaker, type="halve", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(Halve)(lambda ctx, X: X / 2)

    def f(xs):
        return opdef.scan(lambda c, x: (Halve.call(c + x), None), xs[0], xs)[0]

    executor, xs = opdef.Executor(optimize=False), np.ones((5, 2))
    program = opdef.function(f).program(xs)
    (loop,) = [step for step in executor.profile(program, {"xs": xs}) if step.op_type == "scan"]
    assert [(step.op_type, step.calls) for step in loop.inside] == [("add", 5), ("halve", 5)]
    assert 0 < sum(seconds for _, _, _, seconds in loop.inside) < loop.seconds
    assert "halve(" in executor.explain(program, {"xs": xs})
    rows = np.ones((2**18, 4))
    (stretch,) = opdef.Executor().profile(
        opdef.function(lambda x: Halve.call(Halve.call(x))).program(rows), {"x": rows}
    )
    assert [step.op_type for step in stretch.inside] == ["halve"] * 2
    assert stretch.inside[0].calls > 1
