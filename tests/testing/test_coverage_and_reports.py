"""Which calls the checker makes, that testing nothing is a failure, and what a report says."""

from typing import Literal

import numpy as np
import pytest

import opdef
from opdef.testing import CheckError, check_op
from tests.testing.planted import failures, forward_only, only_failure, square


def test_a_sound_op_passes_every_check():
    report = check_op(square(dtypes=opdef.INEXACT))
    assert set(report.passed) == {
        *("runs", "shape", "dtype", "inputs unchanged", "aliasing", "kernels agree", "layout", "batch independence"),
        *("gradient", "second gradient", "symbolic shapes", "save and load", "eager", "jvp", "vmap"),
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


def test_an_op_with_only_samples_gets_the_values_of_an_attr_that_they_leave_alone():
    class Signed(opdef.OpMaker, type="signed", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        flip: bool = False

    opdef.kernel(Signed)(lambda ctx, X, *, flip: X[..., ::-1] if flip else X + 1)
    opdef.samples(Signed, only=True)(lambda draw: iter([{"X": draw(2)}]))
    assert only_failure(Signed, "aliasing").call.attrs == {"flip": True}


@pytest.mark.parametrize("default", [1e-12, 1e-10])
def test_an_op_with_only_samples_keeps_the_numbers_that_they_give(default):
    class Root(opdef.OpMaker, type="newton_root"):
        X = opdef.Input("...", dtypes=["float64"], domain=opdef.POSITIVE)
        Out = opdef.Output("...")
        tol: float = opdef.Attr(default, gt=0)

    seen = set()

    @opdef.kernel(Root)
    def newton(ctx, X, *, tol):
        seen.add(tol)
        root = X + 1
        while np.any(abs(root * root - X) > tol):
            root = (root + X / root) / 2
        return root

    class Rule(opdef.GradOpMaker, op=Root):
        def apply(self, op):
            return {"X": op.grad("Out") / (2 * op.Out)}

    opdef.samples(Root, only=True)(lambda draw: iter([{"X": draw(3, domain=opdef.POSITIVE), "tol": 1e-12}]))
    assert check_op(Root).passed["second gradient"]
    assert seen == {1e-12}


@pytest.mark.parametrize(("constraints", "sizes"), [({}, {0, 1, 2}), ({"ge": 0}, {0, 1, 2}), ({"gt": 4}, {5})])
def test_a_size_in_an_attr_is_never_negative(constraints, sizes):
    class Repeat(opdef.OpMaker, type="repeat_last", differentiable=False):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output()
        count: opdef.DimAttr = opdef.Attr(**constraints)

    seen = set()
    opdef.infer_shape(Repeat)(lambda X, *, count: opdef.TensorMeta((count, *X.shape), X.dtype))
    opdef.kernel(Repeat)(lambda ctx, X, *, count: seen.add(count) or np.tile(X, (count, 1)))
    check_op(Repeat)
    assert seen == sizes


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

    @pytest.mark.parametrize(("kind", "words"), [(float, "anything but its default"), (Literal["1", "0.5"], "'0.5'")])
    def test_no_finite_output_for_the_other_values_of_an_attr(self, kind, words):
        class Power(opdef.OpMaker, type="power_of_negatives"):
            X = opdef.Input("...", dtypes=["float64"])
            Out = opdef.Output("...")
            exponent: kind = 1.0 if kind is float else "1"

        opdef.kernel(Power)(lambda ctx, X, *, exponent: (X - 100) ** float(exponent))

        class Rule(opdef.GradOpMaker, op=Power):
            def apply(self, op):
                return {"X": op.grad("Out")}

        assert f"with exponent as {words} was never compared" in only_failure(Power, "coverage").message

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


def test_inside_a_program_guard_it_adds_nothing_to_the_program():
    with opdef.program_guard(opdef.Program()) as program:
        assert check_op(square(), quick=True).passed["eager"]
    assert program.ops == []


def test_each_failed_check_is_named():
    op = square(lambda x: (x * x).ravel("K").reshape(x.shape), slope=lambda op: op.X)
    assert set(failures(op)) == {"layout", "gradient"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order": 3}, "order is"),
        ({"seed": -1}, "seed is"),
        ({"call": 999}, "no call 999"),
        ({"place": []}, "empty list"),
        ({"place": "x"}, "no device"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(opdef.OpdefError, match=words):
        check_op("negative", **options)
