"""Each op here has one fault, and the checker must name that check and no other."""

from typing import Annotated, Literal

import array_api_strict
import numpy as np
import pydantic
import pytest

import opdef
from opdef import ops
from opdef.core import invariants
from opdef.testing import CheckError, check_op, projectors, unordered


def failures(op, **options):
    with pytest.raises(AssertionError) as caught:
        check_op(op, **options)
    return {failure.check: failure for failure in caught.value.report.failures}


def only_failure(op, check, **options):
    found = failures(op, **options)
    assert list(found) == [check], [failure.message for failure in found.values()]
    return found[check]


def square(compute=lambda x: x * x, slope=lambda op: 2 * op.X.conj(), dtypes=("float32", "float64"), **traits):
    class Square(opdef.OpMaker, type="planted", **traits):
        X = opdef.Input("... N", dtypes=dtypes)
        Out = opdef.Output("... N")

    @opdef.kernel(Square, backend="any")
    def reference(ctx, X):
        return compute(X)

    if slope:

        class Rule(opdef.GradOpMaker, op=Square):
            def apply(self, op):
                return {"X": op.grad("Out") * slope(op)}

    return Square


def forward_only(compute, **options):
    return square(compute, slope=None, differentiable=False, **options)


def test_a_sound_op_passes_every_check():
    report = check_op(square(dtypes=opdef.INEXACT))
    assert set(report.passed) == {
        *("runs", "shape", "dtype", "inputs unchanged", "aliasing", "kernels agree", "layout", "batch independence"),
        *("gradient", "second gradient", "symbolic shapes", "save and load", "eager"),
    }


def test_the_calls_cover_the_declaration():
    class Spy(opdef.OpMaker, type="spy", differentiable=False):
        X = opdef.Input("... N", dtypes=["int8", "float16", "complex64"])
        Y = opdef.Input("... N", dtypes=["bool"], optional=True)
        Out = opdef.Output("... N")
        mode: Literal["a", "b", "c"] = "a"
        rate: float = opdef.Attr(0.5, gt=0.4, lt=0.6 + 1e-3)
        count: int = opdef.Attr(10, ge=10)

    seen = []

    @opdef.kernel(Spy)
    def spy(ctx, X, Y, **attrs):
        seen.append({"x": X, "y": Y, **attrs})
        return ctx.zeros(*ctx.out)

    check_op(Spy)
    arrays = [call["x"] for call in seen]
    assert {x.dtype.name for x in arrays} == {"int8", "float16", "complex64"}
    assert {call["mode"] for call in seen} == {"a", "b", "c"}
    assert len({call["rate"] for call in seen}) > 1 < len({call["count"] for call in seen})
    assert {call["y"] is None for call in seen} == {True, False}
    assert {x.ndim for x in arrays} >= {1, 2, 3}
    assert {x.shape for x in arrays} >= {(0, 3), (1, 3), (2, 0), (2, 1)}
    assert any(x.flags.f_contiguous and not x.flags.c_contiguous for x in arrays)
    assert any(x.strides[-1] < 0 for x in arrays)
    assert any(x.ndim == 1 and x.strides[0] == 2 * x.itemsize for x in arrays)


def in_place_square(x):
    x *= x
    return x.copy()


def cached_square(x, buffers={}):  # noqa: B006
    return np.multiply(x, x, out=buffers.setdefault((x.shape, x.dtype), np.empty(x.shape, x.dtype)))


@pytest.mark.parametrize(
    ("compute", "check", "words"),
    [
        (lambda x: (x * x)[..., :3], "shape", "was inferred"),
        (lambda x: x * x * np.float64(1), "dtype", "returned float64"),
        (lambda x: (x * x).tolist(), "dtype", "returned list"),
        (in_place_square, "inputs unchanged", "wrote to its input X"),
        (lambda x: x[..., ::-1], "aliasing", "memory of its input X"),
        (cached_square, "aliasing", "its next call"),
        (lambda x: (x * x).ravel("K").reshape(x.shape), "layout", "X is Fortran-ordered"),
        (lambda x: x * np.sign(x.strides[-1] + 0.5).astype(x.dtype), "layout", "X is reversed"),
        (lambda x: x - x.max(initial=-9), "batch independence", "runs alone"),
        (lambda x: x - x.max(axis=-1, keepdims=True), "runs", "zero-size array"),
        (lambda x: x * (1.01 if x.dtype == "float32" else 1), "kernels agree", "double precision"),
    ],
)
def test_a_faulty_kernel(compute, check, words):
    assert words in only_failure(forward_only(compute), check).message


def test_two_outputs_in_one_array():
    class Pair(opdef.OpMaker, type="pair", differentiable=False):
        X = opdef.Input("N", dtypes=["float64"])
        A = opdef.Output("N")
        B = opdef.Output("N")

    opdef.kernel(Pair)(lambda ctx, X: (X + 1,) * 2)
    assert "its output B" in only_failure(Pair, "aliasing").message


def test_a_declared_view_may_alias():
    op = forward_only(lambda x: x[..., ::-1].copy())
    opdef.kernel(op, layout="strided")(lambda ctx, X: X[..., ::-1])
    assert check_op(op).passed["aliasing"]


def test_a_declared_dtype_with_no_kernel():
    class Half(opdef.OpMaker, type="half", differentiable=False):
        X = opdef.Input("...", dtypes=["float16", "float64"])
        Out = opdef.Output("...")

    opdef.kernel(Half, dtypes=["float64"])(lambda ctx, X: X / 2)
    assert "no kernel" in only_failure(Half, "runs").message


def test_a_kernel_that_another_hides_on_the_cpu():
    op = forward_only(lambda x: x * x * 1.01)
    opdef.kernel(op)(lambda ctx, X: X * X)
    assert "kernel reference (any" in only_failure(op, "kernels agree").message


def test_a_composite_that_disagrees():
    op = square()
    opdef.composite(op)(lambda X: X * abs(X))
    assert "the composite" in only_failure(op, "kernels agree").message


@pytest.mark.parametrize("when", [lambda X: X.ndim == 2 and X.shape[0] > 10_000, lambda X: X.shape[-1] > 1000])
def test_a_tuned_kernel_that_only_large_calls_reach(when):
    op = square()

    @opdef.kernel(op, when=when)
    def forgets_the_remainder(ctx, X):
        out = np.zeros(X.size, X.dtype)
        whole = X.size // (8 if X.dtype == "float32" else 1) * (8 if X.dtype == "float32" else 1)
        out[:whole] = X.ravel()[:whole] ** 2
        return out.reshape(X.shape)

    assert only_failure(op, "kernels agree").call.dtype == "float32"
    check_op(op, quick=True)


def test_a_tuned_kernel_that_nothing_reaches_asks_for_a_sample():
    op = square()
    opdef.kernel(op, when=lambda X: X.shape[-1] == 12)(lambda ctx, X: X * X + 1)
    assert "@opdef.samples" in only_failure(op, "coverage").message
    opdef.samples(op)(lambda draw: iter([{"X": draw(12)}]))
    assert only_failure(op, "kernels agree").call.sample == 0


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("seed", range(2))
def test_a_gradient_that_is_one_percent_off(dtype, seed):
    only_failure(square(slope=lambda op: 2.02 * op.X.conj(), dtypes=[dtype]), "gradient", seed=seed, order=1)


def test_a_sound_op_with_no_double_precision():
    check_op(square(dtypes=["float32", "complex64"]))
    check_op(square(dtypes=["float16"]))


@pytest.mark.parametrize(
    ("slope", "dtype"),
    [
        (lambda op: 2 * op.X, "complex64"),
        (lambda op: (2.02 if op.X.dtype == "float32" else 2) * op.X.conj(), "float32"),
    ],
)
def test_a_gradient_that_is_wrong_in_some_dtypes(slope, dtype):
    failure = only_failure(square(slope=slope, dtypes=["float32", "float64", "complex64"]), "gradient")
    assert failure.call.dtype == dtype


def test_a_gradient_that_only_a_seed_of_ones_would_pass():
    op = square(lambda x: x[..., ::-1].copy(), slope=lambda op: 1)
    only_failure(op, "gradient")


def test_a_gradient_of_a_tiny_output():
    only_failure(square(lambda x: 1e-9 * x * x, slope=lambda op: 2.02e-9 * op.X), "gradient")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_right_gradient_whose_own_gradient_is_one_percent_off(dtype):
    op = square(slope=lambda op: 2.02 * op.X - 0.02 * ops.stop_gradient(op.X), dtypes=[dtype])
    only_failure(op, "second gradient")
    check_op(op, order=1)


def test_a_gradient_that_is_wrong_for_one_attr_value_and_the_smaller_output():
    class Two(opdef.OpMaker, type="two"):
        X = opdef.Input("...", dtypes=["float64"])
        Large = opdef.Output("...")
        Small = opdef.Output("...")
        mode: Literal["a", "b"] = "a"

    opdef.kernel(Two)(lambda ctx, X, *, mode: (1e4 * X, X * X))

    class Rule(opdef.GradOpMaker, op=Two):
        def apply(self, op):
            return {"X": 1e4 * op.grad("Large") + (2.02 if op.mode == "b" else 2) * op.X * op.grad("Small")}

    failure = only_failure(Two, "gradient")
    assert failure.call.attrs == {"mode": "b"}
    assert "gradient of Small with respect to X" in failure.message


def test_a_rule_that_asks_needs_of_the_wrong_input():
    class Times(opdef.OpMaker, type="times"):
        X = opdef.Input("...", dtypes=["float64"])
        Y = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(Times)(lambda ctx, X, Y: X * Y)

    class Rule(opdef.GradOpMaker, op=Times):
        def apply(self, op):
            return {"X": op.grad("Out") * op.Y, "Y": op.grad("Out") * op.X if op.needs("X") else None}

    assert "the only one asked for" in only_failure(Times, "gradient").message


def test_a_false_linear_in():
    only_failure(forward_only(lambda x: x + 1, linear_in=["X"]), "linear_in")


@pytest.mark.parametrize(
    "length", [lambda n: (n + 1) // 2 if isinstance(n, int) else n // 2, lambda n: (n + 1) // 2 if n > 0 else 0]
)
def test_symbolic_inference_that_differs_from_concrete(length):
    class Evens(opdef.OpMaker, type="evens", differentiable=False):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output()

    opdef.infer_shape(Evens)(lambda X: opdef.TensorMeta((length(X.shape[0]),), X.dtype))
    opdef.kernel(Evens)(lambda ctx, X: X[::2].copy())
    only_failure(Evens, "symbolic shapes")


def test_a_rule_that_branches_on_a_size():
    op = square(lambda x: x * (2 if x.shape[-1] == 1 else 3), slope=lambda op: 2 if op.X.shape[-1] == 1 else 3)
    assert "another gradient" in only_failure(op, "symbolic shapes").message


def test_an_attr_that_does_not_survive_saving():
    class Scale(opdef.OpMaker, type="scale_lossily", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        factor: Annotated[float, pydantic.PlainSerializer(lambda value: float(round(value)))] = 1.0

    opdef.kernel(Scale)(lambda ctx, X, *, factor: X * factor)
    only_failure(Scale, "save and load")


def test_a_rule_that_differs_in_eager_mode():
    only_failure(square(slope=lambda op: (2 if isinstance(op.X, opdef.Variable) else 2.02) * op.X), "eager")


@pytest.mark.parametrize(
    ("compute", "check"),
    [
        (lambda x: np.square(x), "runs"),
        (lambda x: x * x * (1 if isinstance(x, np.ndarray) else 1.01), "kernels agree"),
    ],
)
def test_a_portable_kernel_that_is_not_portable(compute, check):
    device, host = array_api_strict.Device("device1"), array_api_strict.Device("CPU_DEVICE")
    opdef.register_device(
        "planted_device",
        xp=array_api_strict,
        to_device=lambda array: array_api_strict.asarray(array, device=device),
        to_host=lambda array: np.asarray(array.to_device(host)),
    )
    op = square(compute)
    check_op(op, order=0)
    assert check in failures(op, place="planted_device")


class TestArbitraryOutputs:
    @staticmethod
    def eigenvectors(error=1.0):
        """Its kernel shuffles the pairs and turns the vectors differently on every call."""
        rng = np.random.default_rng(0)

        class Shuffled(opdef.OpMaker, type="shuffled_eigh"):
            X = opdef.Input("... 3 3", dtypes=["float64", "complex128"], domain=opdef.HERMITIAN)
            W = opdef.Output("... 3", dtype=opdef.real_of(X))
            V = opdef.Output("... 3 3")

        @opdef.kernel(Shuffled)
        def shuffled(ctx, X):
            (w, v), order = np.linalg.eigh(X), rng.permutation(3)
            turn = np.exp(6j * rng.random(3)) if X.dtype.kind == "c" else rng.choice([-1, 1], 3)
            return w[..., order], v[..., order] * turn

        class Rule(opdef.GradOpMaker, op=Shuffled):
            def apply(self, op):
                return {"X": ops.eigh_grad(op.W, op.V, op.grad("W"), error * op.grad("V"))}

        return Shuffled

    def test_they_need_invariants(self):
        assert "@opdef.invariants" in failures(self.eigenvectors())["kernels agree"].message

    def test_with_invariants_a_right_gradient_passes_and_a_wrong_one_fails(self):
        right = self.eigenvectors()
        invariants(right)(lambda W, V: unordered(W, projectors(V)))
        assert check_op(right, order=1).passed["gradient"]
        wrong = self.eigenvectors(error=1.01)
        invariants(wrong)(lambda W, V: unordered(W, projectors(V)))
        only_failure(wrong, "gradient", order=1)


class TestTestingNothingFails:
    def test_every_call_refused(self):
        def needs_seven(x):
            if x.shape[-1] != 7:
                raise opdef.InvalidArgumentError("a week has seven days")
            return x * x

        op = square(needs_seven)
        assert "@opdef.samples" in only_failure(op, "coverage").message
        opdef.samples(op)(lambda draw: iter([{"X": draw(2, 7)}]))
        assert check_op(op).passed["second gradient"]

    def test_no_finite_output(self):
        failure = only_failure(square(lambda x: np.sqrt(x - 100), slope=lambda op: 0), "coverage")
        assert "never compared" in failure.message
        assert "declare a domain" in failure.message

    def test_no_gradient_rule(self):
        assert "add a GradOpMaker" in only_failure(square(slope=None), "coverage").message

    def test_a_dtype_that_is_always_refused(self):
        def doubles(x):
            if x.dtype == "float32":
                raise opdef.InvalidArgumentError("too coarse")
            return x * x

        assert "no call in float32" in only_failure(forward_only(doubles), "coverage").message

    def test_a_sample_that_is_always_refused(self):
        op = forward_only(np.square)
        opdef.samples(op)(lambda draw: iter([{"X": draw()}]))
        assert "sample 0 is refused" in only_failure(op, "coverage").message

    def test_a_sample_with_an_unknown_name(self):
        op = forward_only(np.square)
        opdef.samples(op)(lambda draw: iter([{"X": draw(2), "axis": 0}]))
        with pytest.raises(opdef.InvalidArgumentError, match="sample 0 is malformed: there is no attr 'axis'"):
            check_op(op)


def test_a_failure_shows_the_smallest_input_and_a_line_that_reproduces_it():
    op = square(slope=lambda op: 2.02 * op.X)
    with pytest.raises(CheckError) as first:
        check_op(op, seed=3)
    (failure,) = first.value.report.failures
    assert failure.call.size == 2
    text = str(first.value)
    assert text.startswith("planted failed: gradient\n\n[gradient] ")
    assert "smallest failing call: planted(X: float64[2, 1])\n  X = [[" in text
    with pytest.raises(CheckError) as again:
        eval(text.rpartition("reproduce: ")[2])
    assert again.value.report.calls == 1
    assert str(again.value) == text


def test_each_failed_check_is_named():
    op = square(lambda x: (x * x).ravel("K").reshape(x.shape), slope=lambda op: op.X)
    assert set(failures(op)) == {"layout", "gradient"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order": 3}, "order is"),
        ({"seed": -1}, "seed is"),
        ({"call": 999}, "no call 999"),
        ({"place": "x"}, "no device"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(opdef.OpdefError, match=words):
        check_op("negative", **options)
