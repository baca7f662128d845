"""Eager tensors: running ops, meeting programs and other libraries, and being freed."""

import copy
import gc
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from pathlib import Path

import array_api_strict as strict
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


class TestToTensor:
    @pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "complex128"])
    def test_it_copies_and_keeps_the_dtype(self, dtype):
        array = np.ones((2, 3), dtype)
        tensor = to_tensor(array)
        array[0] = 0
        assert_array_equal(tensor.numpy(), np.ones((2, 3), dtype), strict=True)

    def test_any_layout_and_byte_order(self):
        array = np.arange(24, dtype=">f8").reshape(2, 3, 4).transpose(1, 0, 2)[::-1]
        assert_array_equal(to_tensor(array).numpy(), array)

    def test_a_tensor_is_copied_without_its_history(self):
        x = to_tensor(2.0, requires_grad=True)
        fresh = to_tensor(x * x, requires_grad=True)
        assert [g.item() for g in gradients(fresh * x, [x, fresh])] == [4, 2]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (([1, 2], True), "only floating and complex tensors can require grad, not int64"),
            (([1.0], "float32"), "requires_grad is True or False"),
            (("one",), "cannot be read as an array of numbers"),
            ((strict.ones(2, device=strict.Device("device1")),), "cannot be read as an array of numbers"),
            ((None,), "cannot be read as an array of numbers"),
            (([[1], [1, 2]],), "cannot be read as an array of numbers"),
        ],
    )
    def test_bad_values_are_refused(self, arguments, message):
        with pytest.raises(opdef.InvalidArgumentError, match=message):
            to_tensor(*arguments)

    @pytest.mark.parametrize("use", [to_tensor, ops.sum, opdef.constant, lambda items: to_tensor([1.0]) * items])
    def test_a_list_never_drops_gradients(self, use):
        x = to_tensor(2.0, requires_grad=True)
        with pytest.raises(opdef.InvalidArgumentError, match=r"gradients would be lost; use ops\.stack"):
            use([[1.0, 2.0], (3.0, x)])


class TestPythonProtocols:
    def test_numbers(self):
        x = to_tensor([2.5], requires_grad=True)
        assert (float(x), int(x), complex(x), bool(x > 3), f"{x:.2f}") == (2.5, 2, 2.5, False, "2.50")
        with pytest.raises(opdef.InvalidArgumentError, match="not a single number"):
            bool(to_tensor([1, 2]))

    def test_len_and_iteration(self):
        x = to_tensor([[1, 2], [3, 4], [5, 6]])
        assert (len(x), [row.numpy().tolist() for row in x]) == (3, [[1, 2], [3, 4], [5, 6]])

    def test_repr(self):
        assert repr(to_tensor([1.0, 2.0], True)) == "Tensor([1., 2.], float64[2], requires_grad=True)"

    @pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
    def test_a_leaf_can_be_duplicated_but_a_tape_is_never_dropped(self, duplicate):
        x = to_tensor(3.0, requires_grad=True)
        twin = duplicate(x)
        assert [g.item() for g in gradients(twin * twin, [twin, x])] == [6, 0]
        with pytest.raises(opdef.PreconditionNotMetError, match="cannot be pickled"):
            duplicate(x * 2)

    @pytest.mark.parametrize(
        "index", [[0, 1], np.array([0, 1]), (0, [0, 1]), np.array([True, False]), True, to_tensor([0, 1]), 1.0]
    )
    def test_only_basic_indices(self, index):
        x = to_tensor(np.eye(2))
        with pytest.raises(opdef.InvalidArgumentError, match="an index is made of integers, slices, None and"):
            x[index]
        with pytest.raises(opdef.InvalidArgumentError, match="an index is made of integers, slices, None and"):
            x[index] = 0


class TestMemoryHandedOut:
    @pytest.mark.parametrize("export", [np.asarray, lambda tensor: tensor.numpy()])
    def test_numpy_shares_memory_but_cannot_write(self, export):
        x = to_tensor([1.0, 2.0])
        array = export(x)
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
        x[0] = 7
        assert array.tolist() == [7, 2]

    def test_np_array_is_a_copy(self):
        x = to_tensor([1.0, 2.0], requires_grad=True)
        for array in (np.array(x), np.asarray(x, "float32")):
            array[0] = 0
        assert x.numpy().tolist() == [1, 2]

    def test_an_array_operand_may_change_afterwards(self):
        x, weights, seed = to_tensor([1.0, 2.0], True), np.array([3.0, 4.0]), np.ones(2)
        y = x * x * weights
        (first,) = gradients(y, x, seed)
        weights[:] = seed[:] = 0
        assert gradients([y, first], x)[0].numpy().tolist() == [12, 24]

    def test_dlpack_shares_memory_that_no_gradient_depends_on(self):
        x = to_tensor([[1 + 2j, 3 + 4j]])
        array = np.from_dlpack(x.imag.T)
        x[0, 0] = 9j
        assert array.tolist() == [[9], [4]]

    def test_dlpack_copies_what_is_on_a_tape(self):
        x, weights = to_tensor([1.0, 2.0], True), to_tensor([3.0, 4.0])
        y = x * weights
        for tensor in (x, weights, weights[1:], y):
            assert_array_equal(np.from_dlpack(tensor), tensor.numpy())
            assert not np.shares_memory(np.from_dlpack(tensor), tensor.numpy())
            with pytest.raises(BufferError, match="can only be copied"):
                np.from_dlpack(tensor, copy=False)

    def test_memory_exported_earlier_cannot_spoil_a_gradient(self):
        x, weights = to_tensor([1.0, 2.0], True), to_tensor([3.0, 4.0])
        outside = np.from_dlpack(weights)
        y = x * weights[::-1]
        (first,) = gradients(x * x, x, weights)
        outside[:] = 0
        assert weights.numpy().tolist() == [0, 0]
        assert gradients([y, first], x)[0].numpy().tolist() == [4 + 6, 3 + 8]
        with pytest.raises(opdef.PreconditionNotMetError, match="shares its memory through DLPack"):
            weights[0] = x[0]

    def test_to_tensor_reads_dlpack(self):
        class Foreign:
            __dlpack__ = np.arange(3.0).__dlpack__
            __dlpack_device__ = np.arange(3.0).__dlpack_device__

        assert to_tensor(Foreign()).numpy().tolist() == [0, 1, 2]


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
        with opdef.program_guard(variable.builder) as program:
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


class TestFreeing:
    @pytest.fixture(autouse=True)
    def without_cycle_collector(self):
        gc.disable()
        yield
        gc.enable()

    @staticmethod
    def memory_of(tensor):
        return weakref.ref(tensor._storage.array)

    def test_a_tape_lives_exactly_as_long_as_its_tensors(self):
        x = to_tensor([[2.0, 1.0], [1.0, 3.0]], requires_grad=True)
        hidden = x * 2
        row = hidden[0]
        hidden[0, 0] = ops.mean(x)
        values, vectors = ops.eigh(hidden)
        (first,) = gradients(ops.sum(values**2) + ops.sum(row), x)
        (second,) = gradients(first * first, x)
        memories = [self.memory_of(tensor) for tensor in (x, hidden, values, vectors, first, second)]
        del x, hidden, row, values, vectors, first
        assert all(memory() is not None for memory in memories)
        del second
        assert all(memory() is None for memory in memories)

    def test_nothing_is_kept_without_requires_grad(self):
        x = to_tensor([1.0, 2.0])
        memory, y = self.memory_of(x), ops.exp(x)
        del x
        assert memory() is None
        assert_allclose(y, np.exp([1, 2]))

    def test_the_gradient_of_a_loop_over_rows_holds_few_whole_matrices(self):
        matrix = np.linspace(0, 1, 40 * 2000).reshape(40, 2000)
        x, rows = to_tensor(matrix, requires_grad=True), to_tensor(np.zeros_like(matrix))
        for index in range(len(x)):
            rows[index] = x[index] * x[index]
        loss = ops.sum(rows * rows)
        tracemalloc.start()
        (first,) = gradients(loss, x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 * matrix.nbytes  # Keeping every step would take over 120 of them.
        assert_allclose(first, 4 * matrix**3)
        assert_allclose(gradients(first, x)[0], 12 * matrix**2)

    def test_a_released_value_is_computed_again_if_a_rule_reads_it(self):
        class Double(opdef.OpMaker, type="test_double", linear_in=["X"]):
            X = opdef.Input("...")
            Out = opdef.Output("...")

        opdef.kernel(Double)(lambda ctx, X: 2 * X)

        class DoubleGradOpMaker(opdef.GradOpMaker, op=Double):
            def apply(self, op):
                return {"X": Double.call(op.grad("Out")) + (op.Out - 2 * op.X)}

        x = to_tensor(3.0, requires_grad=True)
        (first,) = gradients(Double.call(Double.call(x)) ** 2, x)
        assert (first.item(), gradients(first, x)[0].item()) == (96, 32)

    def test_deep_tapes_and_chains_of_views_need_no_deep_stack(self):
        # On a stack of 256 KiB, freeing 3,000 links recursively would end the process.
        script = """
            import gc, threading, weakref, opdef

            def work():
                x = opdef.to_tensor([1.0, 2.0], requires_grad=True)
                base = view = x.copy()
                for _ in range(3000):
                    view = view.T
                base[0] = 3 * x[1]
                print(opdef.gradients(view, x)[0].numpy().tolist())
                memory = weakref.ref(x._storage.array)
                del x, base, view
                print(memory())

            gc.disable()
            threading.stack_size(256 * 1024)
            threading.Thread(target=work).start()
        """
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = subprocess.run(command, capture_output=True, text=True, cwd=Path(opdef.__file__).parent.parent)
        assert (result.returncode, result.stderr, result.stdout) == (0, "", "[0.0, 4.0]\nNone\n")
