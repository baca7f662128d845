"""Eager mode: running ops and their kernels, and meeting programs."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import gradients, ops, to_tensor


def declare(function, **kernel_options):
    class Custom(opdef.OpMaker, type="test_custom"):
        X = opdef.Input("...", dtypes=["float32", "float64"])
        Out = opdef.Output("...")

    opdef.kernel(Custom, **kernel_options)(function)
    return Custom


def test_plain_arrays_run_at_once():
    values, vectors = ops.eigh([[2, 1], [1, 2]])
    assert_allclose(values.numpy(), [1, 3])
    assert_allclose(abs(vectors.numpy()), np.full((2, 2), 0.5**0.5))
    assert not values.requires_grad


def test_operators_promote_as_numpy_does():
    array = np.float32([1, 2])
    assert_array_equal((2 * to_tensor(array) + 1).numpy(), 2 * array + 1, strict=True)
    assert_array_equal((np.arange(2) - to_tensor(array)).numpy(), np.arange(2) - array, strict=True)


def test_constant_is_a_tensor_outside_a_guard():
    assert (opdef.constant([1, 2]) * 2).numpy().tolist() == [2, 4]


def test_a_users_op_runs_and_differentiates():
    class Cube(opdef.OpMaker, type="test_cube"):
        X = opdef.Input("...", dtypes=["float32", "float64"])
        Out = opdef.Output("...")
        factor: float = opdef.Attr(1.0, gt=0)

    @opdef.kernel(Cube)
    def cube(ctx, X, *, factor):
        return factor * X**3

    class CubeGradOpMaker(opdef.GradOpMaker, op=Cube):
        def apply(self, op):
            return {"X": 3 * op.factor * op.X**2 * op.grad("Out")}

    x = to_tensor(3.0, requires_grad=True)
    y = Cube.call(x, factor=2.0)
    (slope,) = gradients(y, x)
    assert [y.item(), slope.item(), gradients(slope, x)[0].item()] == [54, 54, 36]
    assert slope.name == f"{x.name}@GRAD"
    with pytest.raises(opdef.InvalidArgumentError, match="attr factor takes a plain value, not the tensor"):
        Cube.call(x, factor=x)


def test_a_rule_can_read_an_output_that_was_dropped():
    x = to_tensor([[2.0, 1.0], [1.0, 2.0]], requires_grad=True)
    largest = ops.eigh(x).eigenvalues[-1]
    assert_allclose(gradients(largest, x)[0], np.full((2, 2), 0.5))


def test_an_input_that_was_not_recorded_is_refused():
    x = to_tensor(2.0)
    with pytest.raises(opdef.PreconditionNotMetError, match=r"does not require grad.*requires_grad=True"):
        gradients(x * x, x)


def test_each_gradient_has_memory_of_its_own():
    x, y, seed = to_tensor([1.0, 2.0], True), to_tensor([3.0, 4.0], True), to_tensor([1.0, 1.0])
    dx, dy = gradients(x + y, [x, y], seed)
    dx[0] = 5
    assert [t.numpy().tolist() for t in (dx, dy, seed)] == [[5, 1], [1, 1], [1, 1]]


class TestMeetingPrograms:
    @pytest.fixture
    def variable(self):
        with opdef.program_guard(opdef.Program()):
            return opdef.data("v", [2], "float64")

    @pytest.mark.parametrize(
        "mix",
        [lambda t, v: t + v, lambda t, v: v + t, gradients, lambda t, v: t.copy().__setitem__(..., v)],
    )
    def test_tensors_and_variables_do_not_mix(self, variable, mix):
        with pytest.raises(opdef.InvalidArgumentError, match=r"is an eager tensor.*opdef\.constant") as caught:
            mix(to_tensor([1.0, 2.0], True), variable)
        assert "'v' is a variable of a program" in str(caught.value)

    def test_a_tensor_is_refused_inside_a_guard(self):
        tensor = to_tensor(1.0)
        with opdef.program_guard(opdef.Program()) as program, pytest.raises(ValueError, match="is an eager tensor"):
            ops.exp(tensor)
        assert not program.ops

    def test_a_tensor_can_be_a_constant_or_a_feed(self, variable):
        tensor = to_tensor([1.0, 2.0], True)
        with opdef.program_guard(variable.builder.program) as program:
            product = variable * opdef.constant(tensor)
        assert opdef.Executor().run(program, {"v": tensor}, [product])[0].tolist() == [1, 4]

    @pytest.mark.parametrize("use", [lambda v: v.numpy(), float, np.asarray, np.from_dlpack, to_tensor])
    def test_a_variable_has_no_value(self, variable, use):
        with pytest.raises(opdef.OpdefError, match="has no value until its program runs"):
            use(variable)

    def test_a_variable_cannot_be_written_to(self, variable):
        with pytest.raises(opdef.PreconditionNotMetError, match="written only once"):
            variable[0] = 1

    def test_a_named_dim_has_no_size(self):
        with pytest.raises(opdef.InvalidArgumentError, match="dim B has no size in eager mode"):
            ops.broadcast_to(1.0, ["B"])


class TestKernels:
    @pytest.mark.parametrize(
        ("function", "message"),
        [
            (lambda ctx, X: X[:1], r"returned float64\[1\] for Out, but float64\[2\] was inferred"),
            (lambda ctx, X: X.astype("float32"), r"returned float32\[2\] for Out"),
            (lambda ctx, X: np.negative(X, out=X), "a kernel must not write to its inputs"),
            (lambda ctx, X: 1 // 0, "raised ZeroDivisionError"),
        ],
    )
    def test_a_faulty_kernel_is_reported_with_its_op_and_line(self, function, message):
        x = to_tensor([1.0, 2.0])
        with pytest.raises(opdef.OpdefError, match=rf"(?s)^test_custom: .*{message}.*declare\(function\).call\(x\)"):
            declare(function).call(x)
        assert x.numpy().tolist() == [1, 2]

    def test_a_missing_kernel_lists_those_that_exist(self):
        with pytest.raises(opdef.UnimplementedError, match=r"(?s)dtype float64.*\(cpu, any, float32\)"):
            declare(lambda ctx, X: -X, dtypes=["float32"]).call(1.0)

    def test_tuned_kernels_run_where_they_pay_off(self):
        custom = declare(lambda ctx, X: X + 1)

        @opdef.kernel(custom, when=lambda X: X.size > 2)
        def tuned(ctx, X):
            return X + 2

        assert [custom.call(np.zeros(size)).numpy()[0] for size in (2, 3)] == [1, 2]

    def test_only_a_strided_kernel_gives_a_view(self):
        x = to_tensor([1.0, 2.0])
        for result in (declare(lambda ctx, X: X).call(x), ops.sum_to(x, [2]), x.copy()):
            result[0] = 0
        assert (x.numpy().tolist(), x.inplace_version) == ([1, 2], 0)

    def test_check_nan_inf_names_the_op_that_the_user_called(self):
        assert np.isnan(ops.mean(np.zeros(0)).item())
        with opdef.flags(check_nan_inf=True), pytest.raises(opdef.PreconditionNotMetError, match=r"^mean: check_nan"):
            ops.mean(np.zeros(0))

    def test_check_nan_inf_sees_the_backward_pass(self):
        x = to_tensor(0.0, requires_grad=True)
        y = ops.sqrt(x)
        with opdef.flags(check_nan_inf=True), pytest.raises(RuntimeError, match=r"gradient of sqrt.*y = ops\.sqrt"):
            gradients(y, x)

    def test_without_stride_kernels_views_are_copies_but_assignment_still_writes(self):
        z = to_tensor([1 + 2j, 3 + 4j])
        with opdef.flags(use_stride_kernel=False):
            part = z.real
            z[0] = 0
        assert (part.numpy().tolist(), z.numpy().tolist()) == ([1, 3], [0, 3 + 4j])

    def test_a_warning_points_at_the_users_file(self):
        x = to_tensor(np.eye(2), requires_grad=True)
        with pytest.warns(opdef.DegenerateSpectrumWarning, match="ops.eigh") as caught:
            gradients(ops.eigh(x).eigenvectors[0, 1], x)
        assert caught[0].filename == __file__


def test_a_large_batch_of_matrices_runs_as_a_plan(rng, compiled, monkeypatch):
    monkeypatch.setattr("opdef.eager.planned.MIN_ELEMENTS", 100)
    a = rng.standard_normal((40, 2, 2))
    x = opdef.to_tensor(a + a.mT, requires_grad=True)
    with mock.patch("numpy.linalg.eigh", side_effect=AssertionError("the reference kernel ran")):
        (slopes,) = opdef.gradients(ops.sum(ops.eigh(x).eigenvalues ** 2), [x])
        np.testing.assert_allclose(slopes.numpy(), 2 * (a + a.mT), atol=1e-13)
    a[17] = 0
    with pytest.raises(opdef.InvalidArgumentError, match=r"(?s)inv: .*index \[17\] is singular.*test_eager.py"):
        ops.inv(opdef.to_tensor(a))
