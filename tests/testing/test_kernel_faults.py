"""Each op here has one fault in a kernel or its declaration. The checker must name that check and no other."""

from typing import Annotated

import numpy as np
import pydantic
import pytest

import opdef
from opdef.testing import check_op
from tests.testing.planted import forward_only, only_failure, square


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


@pytest.mark.parametrize(
    ("compute", "check"),
    [
        (lambda x: np.square(x), "runs"),
        (lambda x: x * x * (1 if isinstance(x, np.ndarray) else 1.01), "kernels agree"),
    ],
)
def test_a_portable_kernel_that_is_not_portable(compute, check, strict_place):
    op = square(compute)
    check_op(op, order=0)
    assert only_failure(op, check, place=strict_place).message.startswith("on strict, ")
    assert only_failure(op, check, place=["cpu", strict_place]).message.startswith("on strict, ")


def test_a_kernel_that_wants_the_wrong_output():
    class Pair(opdef.OpMaker, type="pair", differentiable=False):
        X = opdef.Input("N", dtypes=["float64"])
        A = opdef.Output("N")
        B = opdef.Output("N")

    opdef.kernel(Pair)(lambda ctx, X: (X + 1, X + 2 * ctx.wants("A")))
    assert "fetches one output" in only_failure(Pair, "kernels agree").message


def test_an_infer_shape_function_that_contradicts_the_pattern():
    op = forward_only(lambda x: x[..., :2].copy())
    opdef.infer_shape(op)(lambda X: opdef.TensorMeta((*X.shape[:-1], opdef.min_dim(X.shape[-1], 2)), X.dtype))
    assert "against its pattern [..., N]" in only_failure(op, "shape").message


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


def test_an_attr_that_does_not_survive_saving():
    class Scale(opdef.OpMaker, type="scale_lossily", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        factor: Annotated[float, pydantic.PlainSerializer(lambda value: float(round(value)))] = 1.0

    opdef.kernel(Scale)(lambda ctx, X, *, factor: X * factor)
    only_failure(Scale, "save and load")


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("when", [lambda X: X.ndim == 2 and X.shape[0] > 1000, lambda X: X.shape[-1] > 1000])
@pytest.mark.parametrize("forgotten", [None, "factor", "negate", "Shift"])
def test_a_tuned_kernel_that_ignores_an_attr_or_needs_an_optional_input(forgotten, when, quick):
    class Affine(opdef.OpMaker, type="affine", differentiable=False):
        X = opdef.Input("... N", dtypes=["float64"])
        Shift = opdef.Input("... N", dtypes=["float64"], optional=True)
        Out = opdef.Output("... N")
        factor: float = 1.0
        negate: bool = False

    @opdef.kernel(Affine)
    def reference(ctx, X, Shift, *, factor, negate):
        return (-X if negate else X) * factor + (0 if Shift is None else Shift)

    @opdef.kernel(Affine, when=lambda X, Shift, **attrs: when(X))
    def tuned(ctx, X, Shift, **attrs):
        attrs |= {name: default for name, default in [("factor", 1.0), ("negate", False)] if name == forgotten}
        return reference(ctx, X, X if Shift is None and forgotten == "Shift" else Shift, **attrs)

    if forgotten:
        assert "kernel tuned" in only_failure(Affine, "kernels agree", quick=quick).message
    else:
        check_op(Affine, quick=quick)
