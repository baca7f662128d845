"""Views and in-place writes: each gives the right gradient or a refusal."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import gradients, ops, to_tensor
from tests.eager.tapes import gradient, refused

VIEWS = {
    "real": lambda a: a.real,
    "imag": lambda a: a.imag,
    "slice": lambda a: a[::-1, 1:],
    "element": lambda a: a[1, 2, ...],
    "transpose": lambda a: a.T,
    "chain": lambda a: a.T[::2].imag[None, :, 1],
}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view_of", VIEWS.values(), ids=VIEWS)
def test_a_view_shares_memory_and_version_with_its_base(view_of, order):
    array = np.array(np.arange(6).reshape(2, 3) * (1 + 2j), order=order)
    base = to_tensor(array)
    view = view_of(base)
    view[...] = view_of(array)[...] = -1
    assert_array_equal(base, array)
    base[1] = array[1] = 7 + 8j
    assert_array_equal(view, view_of(array))
    assert (base.inplace_version, view.inplace_version) == (2, 2)


@pytest.mark.parametrize("view_of", VIEWS.values(), ids=VIEWS)
def test_a_write_through_any_view_refuses_a_gradient_that_needs_the_value(view_of):
    z = to_tensor(np.ones((2, 3), complex), requires_grad=True)
    saved = z * 2
    square = saved * saved
    view_of(saved)[...] = 0
    with refused("multiply") as caught:
        gradients(square, z)
    *_, write, reader = str(caught.value).splitlines()
    assert "written at test_in_place.py" in write
    assert write.endswith("view_of(saved)[...] = 0")
    assert reader.endswith("square = saved * saved")


class TestRefusals:
    def test_a_saved_output(self, x):
        y = ops.exp(x)
        total = ops.sum(y)
        y[0] = 0
        with refused("exp"):
            gradients(total, x)

    def test_a_saved_view_when_its_base_is_written(self, x):
        base = x.copy()
        y = ops.log(base[1:])
        base[2] = 1
        with refused("log"):
            gradients(y, x)

    def test_a_saved_tensor_that_needs_no_gradient(self, x):
        mask = x > 1
        y = ops.where(mask, x, 0)
        mask[0] = True
        with refused("where"):
            gradients(y, x)

    def test_an_output_that_only_the_rule_uses(self):
        a = to_tensor(np.diag([1.0, 2.0]), requires_grad=True)
        values, vectors = ops.eigh(a)
        vectors[0] = 0
        with refused("eigh"):
            gradients(values, a)

    def test_a_write_between_the_first_and_second_order(self, x):
        weights = to_tensor(np.eye(3))
        (first,) = gradients((weights @ x) ** 2, x)
        weights[0, 0] = 5
        assert first.numpy().tolist() == [2, 4, 6]
        with refused("matmul"):
            gradients(first, x)

    def test_a_seed_written_before_the_second_order(self, x):
        seed = to_tensor(np.ones(3))
        (first,) = gradients(x * x, x, seed)
        seed[0] = 5
        with refused("multiply"):
            gradients(first, x)

    def test_the_first_write_is_the_one_named(self, x):
        y = ops.exp(x)
        total = ops.sum(y)
        y[0] = 1
        y[1] = 2
        with pytest.raises(opdef.PreconditionNotMetError, match=r"y\[0\] = 1\n"):
            gradients(total, x)

    @pytest.mark.parametrize("view_of", [lambda a: a, lambda a: a[:2]])
    def test_an_input_that_the_target_used_before_the_write(self, x, view_of):
        base = x * 2
        source = view_of(base)
        before = ops.sum(source)
        base[0] = 0
        with pytest.raises(opdef.PreconditionNotMetError, match=r"(?s)as it was before a write.*base\[0\] = 0"):
            gradients(before + ops.sum(source), source)

    @pytest.mark.parametrize("view_of", [lambda a: a, lambda a: a[1:], ops.stop_gradient])
    def test_a_write_into_a_leaf(self, x, view_of):
        with pytest.raises(opdef.PreconditionNotMetError, match="was made with requires_grad=True"):
            view_of(x)[0] = 0
        assert (x.numpy().tolist(), x.inplace_version) == ([1, 2, 3], 0)

    @pytest.mark.parametrize("view_of", [lambda a: a, lambda a: a[0]])
    def test_a_write_into_a_broadcast_view(self, view_of):
        with pytest.raises(opdef.InvalidArgumentError, match="is a view of a broadcast tensor"):
            view_of(ops.broadcast_to(to_tensor([1.0, 2.0]), [3, 2]))[0] = 0

    def test_a_gradient_written_behind_stop_gradient(self, x):
        with pytest.raises(opdef.InvalidArgumentError, match="is a view that stops gradients"):
            ops.stop_gradient(x * 2)[1:][0] = x[0]

    @pytest.mark.parametrize(
        ("dtype", "value", "message"),
        [
            ("float64", [1, 2], r"shape \[2\], which does not broadcast to \[3\]"),
            ("float64", np.ones((2, 3)), r"shape \[2, 3\], which does not broadcast"),
            ("float64", 1j, "complex128 values do not fit float64"),
            ("int64", to_tensor(1.5, True), "float64 values do not fit int64"),
            ("int8", 300, "out of bounds for int8"),
            ("float64", [to_tensor(1.0, True)] * 3, "gradients would be lost"),
        ],
    )
    def test_a_value_that_does_not_fit(self, dtype, value, message):
        tensor = to_tensor(np.zeros(3, dtype))
        with pytest.raises(opdef.InvalidArgumentError, match=message):
            tensor[:] = value
        assert (tensor.numpy().tolist(), tensor.inplace_version) == ([0, 0, 0], 0)


class TestWhatIsNotRefused:
    @pytest.mark.parametrize(
        ("function", "expected"),
        [
            (ops.sum, [1, 1, 1]),
            (lambda h: ops.mean(h * 3), [1, 1, 1]),
            (lambda h: h[::2] + h[0], [3, 0, 1]),
            (lambda h: ops.concat([h, -h[1:]]), [1, 0, 0]),
            (lambda h: np.ones((2, 3)) @ h, [2, 2, 2]),
            (lambda h: h / 2, [0.5, 0.5, 0.5]),
            (ops.exp, np.exp([1.0, 2.0, 3.0])),
        ],
    )
    def test_an_input_that_the_gradient_does_not_read(self, x, function, expected):
        hidden = x.copy()
        y = function(hidden)
        hidden[...] = np.nan
        assert_allclose(gradient(y, x), expected)

    def test_an_output_that_the_gradient_does_not_read(self, x):
        y = x * x
        y[0] = 0
        assert gradient(y, x) == [0, 4, 6]

    def test_a_value_that_a_rule_reads_only_for_another_input(self, x):
        class Product(opdef.OpMaker, type="test_product"):
            X = opdef.Input("...")
            Y = opdef.Input("...")
            Out = opdef.Output("...")

        opdef.kernel(Product)(lambda ctx, X, Y: X * Y)

        class ProductGradOpMaker(opdef.GradOpMaker, op=Product):
            def apply(self, op):
                return {"X": op.grad("Out") * op.Y, "Y": op.grad("Out") * op.X}

        hidden, weight = x.copy(), to_tensor(5.0, requires_grad=True)
        y = Product.call(hidden, weight)
        hidden[0] = 0
        assert gradient(y, x) == [5, 5, 5]
        with refused("test_product"):
            gradients(y, weight)
        assert gradient(y, x) == [5, 5, 5]

    def test_a_value_saved_by_an_op_off_the_path(self, x):
        other = to_tensor(1.0, requires_grad=True)
        grown = ops.exp(other)
        y = x + grown
        grown[...] = 0
        assert gradient(y, x) == [1, 1, 1]

    def test_an_empty_write(self, x):
        y = ops.exp(x)
        y[:0] = 1
        assert_allclose(gradient(y, x), np.exp([1, 2, 3]))


class TestUsersViews:
    @staticmethod
    def strided(shape, steps):
        class Strided(opdef.OpMaker, type="test_strided", differentiable=False):
            X = opdef.Input("N")
            Out = opdef.Output(" ".join(map(str, shape)))

        @opdef.kernel(Strided, layout="strided")
        def strided(ctx, X):
            return np.lib.stride_tricks.as_strided(X, shape, [step * X.strides[0] for step in steps])

        return Strided

    def test_overlapping_windows_take_only_unambiguous_writes(self):
        base = to_tensor(np.zeros(4))
        windows = self.strided((3, 2), (1, 1)).call(base)
        with pytest.raises(opdef.InvalidArgumentError, match="several elements of the view are one place"):
            windows[...] = 1
        windows[1] = [1, 2]
        assert base.numpy().tolist() == [0, 1, 2, 0]

    def test_dims_that_interleave_without_overlap(self):
        base = to_tensor(np.zeros(8))
        self.strided((3, 2), (2, 3)).call(base)[...] = 1
        assert base.numpy().tolist() == [1, 0, 1, 1, 1, 1, 0, 1]

    def test_a_view_of_the_bits_cannot_write_into_a_recorded_tensor(self, x):
        class Bits(opdef.OpMaker, type="test_bits", differentiable=False):
            X = opdef.Input("...", dtypes=["float64"])
            Out = opdef.Output("...", dtype="int64")

        opdef.kernel(Bits, layout="strided")(lambda ctx, X: X.view("int64"))
        with pytest.raises(opdef.InvalidArgumentError, match="no gradient can pass between float64 memory"):
            Bits.call(x.copy())[0] = 0

    def test_several_views_from_one_op(self, x):
        class Cut(opdef.OpMaker, type="test_cut"):
            X = opdef.Input("N")
            Head = opdef.Output("1")
            Tail = opdef.Output("N-1")

        opdef.kernel(Cut, layout="strided")(lambda ctx, X: (X[:1], X[1:]))

        class CutGradOpMaker(opdef.GradOpMaker, op=Cut):
            def apply(self, op):
                return {"X": ops.concat([op.grad("Head"), op.grad("Tail")])}

        head, tail = Cut.call(x.copy())
        tail[0] = 5 * head[0]
        assert (gradient(tail, x), gradient(head, x)) == ([5, 0, 1], [1, 0, 0])


class TestTwins:
    def test_fill_diagonal_tensor_writes_in_place(self):
        base = to_tensor(np.zeros((3, 2)))
        view = base.T
        assert ops.fill_diagonal_tensor_(view, [7], offset=2) is view
        assert (base.numpy().tolist(), base.inplace_version) == ([[0, 0], [0, 0], [7, 0]], 1)

    def test_both_inputs_get_their_gradients(self):
        x, y = to_tensor(np.ones((2, 2)), True), to_tensor([2.0, 3.0], True)
        filled = x * 1
        ops.fill_diagonal_tensor_(x=filled, y=y)
        assert (gradient(filled, x), gradient(filled * filled, y)) == ([[0, 1], [1, 0]], [4, 6])

    def test_it_spoils_a_saved_value_like_any_write(self):
        x = to_tensor(np.ones((2, 2)), True)
        y = ops.exp(x)
        ops.fill_diagonal_tensor_(y, [0, 0])
        with pytest.raises(opdef.PreconditionNotMetError, match=r"(?s)^exp: .*ops\.fill_diagonal_tensor_\(y"):
            gradients(y, x)

    def test_only_an_eager_tensor_can_be_the_target(self):
        with pytest.raises(opdef.InvalidArgumentError, match="fill_diagonal_tensor_: x must be an eager tensor"):
            ops.fill_diagonal_tensor_(np.eye(2), [1, 2])
        with pytest.raises(opdef.PreconditionNotMetError, match=r"^fill_diagonal_tensor_: .*requires_grad=True"):
            ops.fill_diagonal_tensor_(to_tensor(np.eye(2), True), [1, 2])
        with opdef.program_guard(opdef.Program()) as program, pytest.raises(RuntimeError, match="written only once"):
            ops.fill_diagonal_tensor_(opdef.data("x", [2, 2]), [1, 2])
        assert not program.ops

    def test_it_is_listed_with_the_ops_signature(self):
        assert "fill_diagonal_tensor_" in dir(ops)
        assert list(inspect.signature(ops.fill_diagonal_tensor_).parameters) == ["x", "y", "offset", "dim1", "dim2"]
        assert not hasattr(ops, "eigh_")

    def test_a_users_twin_may_have_a_rule_that_reads_its_input(self, x):
        class Scale(opdef.OpMaker, type="test_scale", in_place=True):
            X = opdef.Input("...")
            Y = opdef.Input("...")
            Out = opdef.Output("...")

        opdef.composite(Scale)(lambda X, Y: X * Y)
        y = x * 1
        ops.test_scale_(y, x)
        assert gradient(y, x) == [2, 4, 6]
        ops.test_scale_(y, y)
        assert gradient(y, x) == [4, 32, 108]
        ops.test_scale_(y[:1], y[1:2])
        assert gradient(y[0], x) == [64, 32, 0]
        with pytest.raises(opdef.InvalidArgumentError, match=r"the result is float64\[2, 3\], so it cannot replace"):
            ops.test_scale_(y, np.ones((2, 3)))
