"""`vmap` gives what a Python loop over NumPy gives. `check_op` holds each op to that; this is about the rest."""

import collections

import numpy as np
import pytest

import opdef
from opdef import extend, ops, vmap
from opdef.testing import check_op
from tests.helpers import build, op_types, random, run
from tests.testing.planted import failures


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None), (-1, 1)])
def test_vectors_are_not_taken_for_a_matrix_when_all_sizes_are_equal(in_axes, dtype, evaluate, rng):
    arrays = [random(rng, (3,) * (2 - at + (axis is not None)), dtype) for at, axis in enumerate(in_axes)]
    pairs = list(zip(arrays, in_axes, strict=True))
    entries = [[x if axis is None else x.take(i, axis) for x, axis in pairs] for i in range(3)]
    found = evaluate(vmap(lambda a, x: a @ x + x @ a + ops.solve(a, x) * (x @ x), in_axes), *arrays)
    np.testing.assert_allclose(found, [a @ x + x @ a + np.linalg.solve(a, x) * (x @ x) for a, x in entries])


def test_nested_maps_make_a_table(evaluate, rng):
    x, y = random(rng, (4, 3)), random(rng, (3, 3))
    distance = vmap(vmap(lambda a, b: ops.sum((a - b) ** 2), (None, 0)), (0, None), out_axes=-1)
    np.testing.assert_allclose(evaluate(distance, x, y), ((x[None] - y[:, None]) ** 2).sum(-1))


def test_an_inner_map_closes_over_the_outer_entry(evaluate, rng):
    x, y = random(rng, (3, 2)), random(rng, (3, 2))
    found = evaluate(lambda x, y: vmap(lambda a: vmap(lambda b: a @ b)(y))(x), x, y)
    np.testing.assert_allclose(found, x @ y.T)


def test_arguments_and_results_nest_and_axes_are_a_prefix_of_them(rng):
    Pair = collections.namedtuple("Pair", "total fixed")
    w, b, x, scale = random(rng, (3, 4)), random(rng, 3), random(rng, (4, 3)), random(rng, 4)

    def f(params, xs, mode, *, scale):
        assert mode == "static"
        return {"pair": Pair(params["w"] * xs[0] * scale + params["b"], ops.exp(params["b"])), "one": 1.0, "no": None}

    mapped = vmap(f, [{"b": None, "w": 1}, 0, None], {"pair": (1, None), "one": 0, "no": 0})
    found = mapped({"w": w, "b": b}, [x, None], "static", scale=scale)
    np.testing.assert_allclose(found["pair"].total, w * x.T * scale + b[:, None])
    np.testing.assert_allclose(found["pair"].fixed, np.exp(b))
    np.testing.assert_array_equal(found["one"], np.ones(4), strict=True)
    assert found["no"] is None


def test_each_call_sees_what_the_function_closes_over_now():
    factor = np.ones(2)
    scaled = vmap(lambda x: x * factor)
    assert scaled(np.ones((1, 2))).tolist() == [[1, 1]]
    factor[:] = 3
    assert scaled(np.ones((1, 2))).tolist() == [[3, 3]]


def test_one_trace_serves_every_batch_size_and_none(rng):
    traces = []

    def f(x):
        traces.append(x.shape)
        return ops.cumsum(ops.reshape(x, (-1, 2)).mT)[1:] / x.shape[0]

    batched = opdef.function(vmap(f), shapes={"x": ["B", 4]})
    for size in (4, 1, 0):
        x = random(rng, (size, 4))
        np.testing.assert_allclose(batched(x), np.cumsum(x[:, [0, 2, 1, 3]], 1)[:, 1:] / 4, strict=True)
    assert traces == [(4,)]


def test_symbolic_sizes_that_turn_out_to_differ_are_refused():
    with pytest.raises(opdef.InvalidArgumentError, match="match_shape"):
        run(vmap(ops.add), np.ones(3), np.ones(1), symbolic=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_inside_and_outside(dtype, compute, rng):
    w, x = random(rng, (2, 3), dtype), random(rng, (3, 3), dtype)

    def loss(w, x):
        return ops.sum(abs(w @ x) ** 2)

    def both(w, x):
        each = vmap(lambda w, x: opdef.gradients(loss(w, x), [w])[0], (None, 0))(w, x)
        return [each, *opdef.gradients(vmap(lambda x: loss(w, x))(x), [w])]

    each, total = compute(both, w, x)
    expected = np.array([2 * np.outer(w @ one, one.conj()) for one in x])
    np.testing.assert_allclose(each, expected)
    np.testing.assert_allclose(total, expected.sum(0))


def test_a_function_inside_a_map(evaluate, rng):
    x = random(rng, (3, 3))
    np.testing.assert_allclose(evaluate(vmap(opdef.function(lambda x: x[::-1] * x[0])), x), x[:, ::-1] * x[:, :1])


def test_a_fed_float_keeps_the_precision_of_the_batch():
    found = opdef.function(vmap(lambda x, scale: ops.stack([x * scale, x]), (0, None)))(np.ones(2, "float32"), 0.5)
    np.testing.assert_array_equal(found, np.array([[0.5, 1], [0.5, 1]], "float32"), strict=True)


def test_vectors_times_one_matrix_are_one_product():
    program, _, _ = build(vmap(ops.matmul, (0, None)), np.ones((5, 3)), np.ones((3, 4)))
    (product,) = (op for op in program.ops if op.type == "matmul")
    assert [x.shape for x in product.all_operands()] == [(5, 3), (3, 4)]


def test_an_index_is_checked_against_its_own_entry():
    x, indices = np.zeros((2, 3)), np.array([3, 0])
    for f in (ops.take, lambda x, index: ops.scatter_add(x, index, 1.0)):
        with pytest.raises(opdef.InvalidArgumentError, match="holds 3, which is out of range for a dim of size 3"):
            vmap(f)(x, indices)


def silent(name="silent", **traits):
    """An op that mixes all its elements, and says nothing of its dims."""

    class Centre(opdef.OpMaker, type=name, **traits):
        X = opdef.Input("*S", dtypes=["float64"])
        Out = opdef.Output("*S")

    return Centre


def test_a_composite_is_batched_without_a_loop(rng):
    op, x = silent(), random(rng, (3, 3))
    opdef.composite(op)(lambda X: X - ops.mean(X))
    np.testing.assert_allclose(vmap(op.call)(x), x - x.mean(1, keepdims=True))
    assert "scan" not in op_types(vmap(op.call), x)


def test_an_op_that_is_not_pure_runs_once_for_each_entry():
    class Ticket(opdef.OpMaker, type="ticket", differentiable=False, pure=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    numbers = iter(range(9))
    opdef.kernel(Ticket)(lambda ctx, X: np.asarray(X + next(numbers)))
    assert vmap(Ticket.call)(np.zeros(3)).tolist() == [0, 1, 2]


def test_the_checker_finds_a_wrong_batch_rule():
    op = silent(differentiable=False)
    opdef.kernel(op)(lambda ctx, X: np.asarray(X - X.sum()))
    assert check_op(op).passed["vmap"]
    extend.batch_rule(op)(lambda batch, X: op.call(X.value))
    assert "changes under vmap over X" in failures(op)["vmap"].message


def test_the_checker_finds_an_axis_that_is_not_declared_as_one():
    class Running(opdef.OpMaker, type="running", differentiable=False):
        X = opdef.Input("*S M N", dtypes=["float64"])
        Out = opdef.Output("*S M N")
        axis: int = opdef.Attr(0, ge=0, le=1)

    opdef.kernel(Running)(lambda ctx, X, *, axis: np.cumsum(X, axis))

    @extend.axis_rule(Running)
    def running_labels(X, *, axis):
        return extend.Labels(X=extend.all_but([axis], X.ndim), Out=extend.all_but([axis], X.ndim))

    assert list(failures(Running)) == ["vmap"]


def test_a_batch_rule_that_loses_the_batch_is_named():
    op = silent()
    extend.batch_rule(op)(lambda batch, X: X.value[0])
    with pytest.raises(
        opdef.PreconditionNotMetError, match=r"silent: under vmap it gives float64\[3\] for a batch of 2"
    ):
        vmap(op.call)(np.ones((2, 3)))


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: vmap(3), "f must be a function"),
        (lambda: vmap(ops.exp, "0"), "in_axes is made of integers and None, not '0'"),
        (lambda: vmap(ops.exp, 0, True), "out_axes is made of integers and None, not True"),
        (lambda: vmap(ops.exp, None)(X), "no argument is mapped"),
        (lambda: vmap(ops.exp, 2)(X), "in_axes has 2 for args.0, which is out of range for 2 dims"),
        (lambda: vmap(ops.exp, 0, 2)(X), "out_axes has 2 for result, which is out of range"),
        (lambda: vmap(ops.exp, 0, None)(X), "None for result, but that depends on a mapped argument"),
        (lambda: vmap(ops.exp, 0, (0, 0))(X), r"out_axes has \(0, 0\) for result, which is one value"),
        (lambda: vmap(ops.add, (0,))(X, X), r"in_axes has \(0,\) for args, which is a tuple of 2"),
        (lambda: vmap(len, ({"a": 0},))({"b": X}), r"for args.0, which is a dict of \['b'\]"),
        (lambda: vmap(ops.add, (0, 1))(X, X), "differ in size: args.0 has 2, args.1 has 3"),
        (lambda: vmap(ops.add)(X, 2.0), "args.1 is of type float, which has no dim to map along"),
    ],
)
def test_a_mistake_is_named(attempt, words):
    with pytest.raises(opdef.InvalidArgumentError, match=f"vmap: .*{words}"):
        attempt()


ROWS = np.array([[1.0, -5, 3], [-1, 4, -2], [2, 2, 5]])


def mean_square_gain(x):
    return (x[x > 0] ** 2).mean()


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (mean_square_gain, [5, 16, 11]),
        (lambda x: np.unique(x).shape[0] * x[0], [3, -3, 4]),
        (lambda x: x[: (x > 0).sum()].sum(), [-4, -1, 9]),
        (lambda x: opdef.cond(x[0] > 0, mean_square_gain, np.sum, x), [5, 1, 11]),
        (lambda x: opdef.while_loop(lambda y: y < 5, lambda y: y + x[x > 0].sum(), 0.0), [8, 8, 9]),
    ],
)
def test_a_size_may_depend_on_values_if_no_result_has_it(entry, expected, evaluate):
    np.testing.assert_allclose(evaluate(vmap(entry), ROWS), expected)


def test_such_a_map_nests_and_has_gradients():
    gains = ROWS * (ROWS > 0)
    expected = 2 * gains / np.count_nonzero(gains, axis=1, keepdims=True)
    np.testing.assert_allclose(vmap(opdef.value_and_grad(mean_square_gain))(ROWS)[1], expected)
    total = opdef.value_and_grad(lambda x: vmap(vmap(mean_square_gain))(x).sum())
    found = opdef.function(total, shapes={"x": ["A", "B", 3]})(np.stack([ROWS, 2 * ROWS]))[1]
    np.testing.assert_allclose(found, [expected, 2 * expected])


def test_such_a_map_still_shares_what_no_mapped_argument_reaches():
    own, shared = vmap(lambda x, y: (x[x > 0].sum(), y[y > 0]), (0, None), (0, None))(ROWS, ROWS[0])
    assert (own.tolist(), shared.tolist()) == ([4, 4, 9], [1, 3])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (lambda x: x[x > 0], "^vmap: a result's size depends on values"),
        (lambda x: opdef.scan(lambda carry, limit: (carry, x[x > limit]), 0.0, x), "^scan: a step gives"),
    ],
)
def test_results_of_different_sizes_are_refused(entry, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        vmap(entry)(ROWS)
