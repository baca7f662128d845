"""The backward builder, in programs and on the eager tape."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import gradients, ops
from tests.helpers import finite_difference, random


def declare_scale(rule=None):
    """`X * Y`, with `rule` as its gradient."""

    class Scale(opdef.OpMaker, type="test_scale"):
        X = opdef.Input("...")
        Y = opdef.Input("...")
        Out = opdef.Output("...")

    @opdef.kernel(Scale)
    def scale(ctx, X, Y):
        return X * Y

    if rule:

        class ScaleGradOpMaker(opdef.GradOpMaker, op=Scale):
            def apply(self, op):
                return rule(op)

    return Scale


def test_fan_out_is_summed(compute):
    result = compute(lambda x: gradients(x * x + ops.exp(x) + x + x, x)[0], np.array([0.0, 1.0]))
    assert_allclose(result, [3, 4 + np.e])


def test_a_target_that_feeds_another_target(compute):
    def both(x):
        a = x**2
        return gradients([a, a * x], [x])[0]

    assert compute(both, 3.0) == 33


def test_a_loss_that_uses_a_gradient(compute):
    def second(x):
        y = x**2
        return gradients(gradients(y, x)[0] + y**2, x)[0]

    assert compute(second, 3.0) == 110


def test_every_order_of_a_polynomial(compute):
    def derivatives(x):
        found = [x**4]
        for _ in range(6):
            found += gradients(found[-1], x)
        return found

    assert compute(derivatives, 2.0) == [16, 32, 48, 48, 24, 0, 0]


def test_repeated_targets_and_inputs(compute):
    def repeated(x):
        y = x * x
        return gradients([y, y, x], [x, x])

    assert compute(repeated, 3.0) == [13, 13]


def test_an_input_that_depends_on_another_input(compute):
    def through(x):
        h = 2 * x
        return gradients(h * h + x, [x, h])

    assert compute(through, 3.0) == [25, 12]


@pytest.mark.parametrize(
    ("left", "right"), [((1, 3), (2, 1)), ((3,), (2, 3)), ((), (2, 3)), ((1, 1), (1, 1)), ((1, 3), (0, 3))]
)
def test_broadcasting_is_undone(compute, rng, left, right):
    x, y = random(rng, left), random(rng, right)
    dx, dy = compute(lambda x, y: gradients(ops.exp(x * y), [x, y]), x, y)
    assert (dx.shape, dy.shape) == (left, right)
    assert_allclose(dx, finite_difference(lambda x: np.exp(x * y).sum(), x), rtol=1e-6)
    assert_allclose(dy, finite_difference(lambda y: np.exp(x * y).sum(), y), rtol=1e-6)


def test_second_order_through_a_dim_that_turns_out_to_be_one(compute):
    def mixed(x, y):
        (dx,) = gradients((x * y) ** 2, x)
        return gradients(dx, [x, y])

    dxx, dxy = compute(mixed, np.array([2.0]), np.array([1.0, 3.0]))
    assert_array_equal(dxx, [20.0], strict=True)
    assert_array_equal(dxy, [8.0, 24.0], strict=True)


def test_promotion_is_undone_and_a_real_input_gets_a_real_gradient(compute):
    dx, dz = compute(lambda x, z: gradients(abs(x * z) ** 2, [x, z]), np.float32([2]), np.array([3 + 4j]))
    assert (dx.dtype, dz.dtype) == (np.float32, np.complex128)
    assert_allclose([dx[0], dz[0]], [100, 24 + 32j])


def test_half_precision_fan_out_accumulates_in_float32(compute):
    def many_uses(x):
        # Each 1 is lost when it is added to 2048 in float16.
        return gradients([x + 0, x + 0, x + 0, x + 0, 2048 * x], x)[0]

    assert_array_equal(compute(many_uses, np.float16([1])), np.float16([2052]), strict=True)


def test_an_unrelated_input_gets_zeros(compute):
    result = compute(lambda x, y: gradients(x * 2, y)[0], np.ones(2), np.ones((2, 3), "float32"))
    assert_array_equal(result, np.zeros((2, 3), "float32"), strict=True)


@pytest.mark.parametrize(
    "blocked", [ops.stop_gradient, lambda x: x.astype("int64").astype("float64"), lambda x: (x > 0) * 3.0]
)
def test_no_gradient_passes_a_stop(compute, blocked):
    assert compute(lambda x: gradients(blocked(x) * x, x)[0], 3.0) == 3


def test_an_unused_output_is_zero_even_times_infinity(compute):
    class Pair(opdef.OpMaker, type="test_pair"):
        X = opdef.Input("...")
        Twice = opdef.Output("...")
        Root = opdef.Output("...")

    @opdef.kernel(Pair)
    def pair(ctx, X):
        return 2 * X, np.sqrt(X)

    class PairGradOpMaker(opdef.GradOpMaker, op=Pair):
        def apply(self, op):
            return {"X": 2 * op.grad("Twice") + op.grad("Root") * (0.5 / op.Root)}

    assert compute(lambda x: gradients(Pair.call(x).twice, x)[0], 0.0) == 2


def test_what_a_rule_builds_for_an_unwanted_input_never_runs(compute):
    class Explode(opdef.OpMaker, type="test_explode"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    @opdef.kernel(Explode)
    def explode(ctx, X):
        raise ValueError("boom")

    scale = declare_scale(lambda op: {"X": op.grad("Out") * op.Y, "Y": Explode.call(op.X)})
    assert compute(lambda x, y: gradients(scale.call(x, y), x)[0], 2.0, 5.0) == 5
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)boom.*in the gradient of test_scale"):
        compute(lambda x, y: gradients(scale.call(x, y), y)[0], 2.0, 5.0)


def test_an_op_with_no_gradient_matters_only_on_the_path(compute):
    scale = declare_scale()
    assert compute(lambda x, y: gradients(x * scale.call(y, y), x)[0], 2.0, 5.0) == 25
    with pytest.raises(opdef.UnimplementedError, match=r"(?s)test_scale: there is no gradient.*scale.call\(x, y\)"):
        compute(lambda x, y: gradients(scale.call(x, y), x)[0], 2.0, 5.0)


@pytest.mark.parametrize("with_kernel", [False, True])
def test_a_composite_stands_in_for_a_rule(compute, with_kernel):
    class Blend(opdef.OpMaker, type="test_blend"):
        X = opdef.Input("...")
        Y = opdef.Input("...")
        Product = opdef.Output("...")
        Same = opdef.Output("...")

    @opdef.composite(Blend)
    def blend(X, Y):
        return X * X * Y, X

    if with_kernel:
        opdef.kernel(Blend)(lambda ctx, X, Y: (X * X * Y, X.copy()))

    def derivatives(x):
        # One operand is computed from the other, and must not be counted twice.
        product, same = Blend.call(x, 2 * x)
        (first,) = gradients(product + same + Blend.call(x, x).product, x)
        return [first, *gradients(first, x)]

    assert compute(derivatives, 2.0) == [37, 36]


def test_variadic_inputs_may_repeat(compute):
    def joined(x, y):
        return gradients(ops.concat([x, y, x]) * np.arange(5.0), [x, y])

    dx, dy = compute(joined, np.ones(2), np.ones(1))
    assert (dx.tolist(), dy.tolist()) == ([3, 5], [2])


def test_a_rule_learns_which_tensors_of_a_variadic_slot_need_gradients(compute):
    class Total(opdef.OpMaker, type="test_total"):
        X = opdef.Input("...", variadic=True)
        Out = opdef.Output("...")

    opdef.kernel(Total)(lambda ctx, X: sum(X))
    asked = []

    class TotalGradOpMaker(opdef.GradOpMaker, op=Total):
        def apply(self, op):
            asked.extend(op.needs("X", position) for position in range(len(op.X)))
            return {"X": [op.grad("Out") if needed else None for needed in asked]}

    assert compute(lambda x, y: gradients(Total.call([x, y, x]), x)[0], 1.0, 2.0) == 2
    assert asked == [True, False, True]


@pytest.mark.parametrize("seed", [[1, 10], np.array([1.0, 10.0]), [np.array([1, 10])], [[1, 10]]])
def test_target_gradients_in_each_form(compute, seed):
    assert compute(lambda x: gradients(x * x, x, seed)[0], np.array([1.0, 2.0])).tolist() == [2, 40]


def test_target_gradients_may_leave_some_at_ones(compute):
    assert compute(lambda x: gradients([x * x, 3 * x], x, [None, 10])[0], 2.0) == 34


def test_a_gradient_is_differentiable_in_its_seed(compute):
    def jacobian_times_vector(x, seed):
        (pulled,) = gradients(x[::-1] * x[0], x, seed)
        return gradients(pulled, seed, [np.array([1.0, 10.0])])[0]

    # The outputs are (x1 x0, x0²).
    assert compute(jacobian_times_vector, np.array([2.0, 3.0]), np.zeros(2)).tolist() == [23, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gradients([], x), "targets is empty"),
        (lambda x: gradients(x, [np.ones(2)]), "inputs must be variables or eager tensors, not ndarray"),
        (lambda x: gradients(x > 0, x), "targets must be floating or complex"),
        (lambda x: gradients([x, x], x, [None]), "2 targets, but 1 target_gradients"),
        (lambda x: gradients(x, x, np.ones((2, 2))), "the target gradient of .* must be float64"),
        (lambda x: gradients(x, x, np.ones(2) * 1j), "complex128 values do not fit float64"),
        (lambda x: gradients(x, x, x * 1j), "must be float64.*but it is complex128"),
        (lambda x: gradients(x * 2, x, np.ones(3)), r"\[3\]"),
    ],
)
def test_bad_arguments_are_refused(compute, call, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        compute(call, np.ones(2))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda op: op.grad("Out"), "must return a dict by input slot"),
        (lambda op: {"Y": None}, "returned nothing for X"),
        (lambda op: {"X": None, "Z": None}, "there is no input 'Z'"),
        (lambda op: {"X": 1.0}, "returned float for X"),
        (lambda op: {"X": ops.sum(op.grad("Out"))}, r"returned float64\[\] for X"),
        (lambda op: {"X": op.grad("Out") > 0}, r"returned bool\[.*\] for X"),
        (lambda op: {"X": op.grad("out")}, "did you mean 'Out'"),
        (lambda op: {"X": op.y}, "reads op.y, which is no slot or attr; did you mean 'Y'"),
        (lambda op: {"X": op.Y if op.X else None}, "has no value"),
        (lambda op: {"X": op.X.shape["N"]}, "the gradient rule raised TypeError"),
        (lambda op: {"X": 1 / 0}, "the gradient rule raised ZeroDivisionError"),
        (lambda op: {"X": opdef.to_tensor([1.0, 1.0])}, "is an eager tensor"),
        (lambda op: {"X": op.X * opdef.to_tensor(1.0)}, "is an eager tensor"),
    ],
)
def test_a_faulty_rule_is_reported_with_its_op_and_line(compute, rule, message):
    scale = declare_scale(rule)
    with pytest.raises(opdef.OpdefError, match=message) as caught:
        compute(lambda x: gradients(scale.call(x, np.ones(1)), x), np.ones(2))
    assert "test_scale" in str(caught.value)
    assert "scale.call(x" in str(caught.value)


def test_depth_is_not_limited_by_recursion(compute):
    depth = sys.getrecursionlimit() + 100

    def deep(x):
        y = x
        for _ in range(depth):
            y = y + x
        return gradients(y, x)[0]

    assert compute(deep, 1.0) == depth + 1
