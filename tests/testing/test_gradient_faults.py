"""Each op here has one fault in its gradient. The checker must name that check and no other."""

from traceback import extract_stack
from typing import Literal

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.testing import check_op, projectors, unordered
from tests.testing.planted import failures, only_failure, square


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


def test_a_gradient_that_is_wrong_only_when_two_attrs_are_set():
    class Scaled(opdef.OpMaker, type="scaled"):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        factor: float = 1.0
        negate: bool = False

    opdef.kernel(Scaled)(lambda ctx, X, *, factor, negate: X * (-factor if negate else factor))

    class Rule(opdef.GradOpMaker, op=Scaled):
        def apply(self, op):
            return {"X": op.grad("Out") * (-1 if op.negate else op.factor)}

    only_failure(Scaled, "gradient", quick=True)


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


def test_a_rule_that_branches_on_a_size():
    op = square(lambda x: x * (2 if x.shape[-1] == 1 else 3), slope=lambda op: 2 if op.X.shape[-1] == 1 else 3)
    assert "another gradient" in only_failure(op, "symbolic shapes").message


def in_eager_mode(there, elsewhere):
    """A rule sees only stand-ins, so it has to look at its callers."""
    return there if any("gradients.py" in f.filename and "eager" in f.filename for f in extract_stack()) else elsewhere


def test_a_rule_that_differs_in_eager_mode():
    only_failure(square(slope=lambda op: in_eager_mode(2.02, 2) * op.X), "eager")


@pytest.mark.parametrize(
    ("slope", "check"),
    [
        (lambda op: 2.02 * op.X, "gradient"),
        (lambda op: 2.02 * op.X - 0.02 * ops.stop_gradient(op.X), "second gradient"),
        (lambda op: in_eager_mode(2.02, 2) * op.X, "eager"),
    ],
)
def test_a_quick_check_on_two_places_finds_them_too(slope, check, strict_place):
    only_failure(square(slope=slope), check, quick=True, place=["cpu", strict_place])


def test_a_tuned_kernel_whose_sign_is_not_that_of_the_composite_that_gives_the_gradient():
    op = square(slope=None, dtypes=["float64"])
    opdef.composite(op)(lambda X: X * X)
    opdef.invariants(op)(lambda Out: [Out * Out])
    opdef.kernel(op, when=lambda X: X.size > 100)(lambda ctx, X: -X * X)
    assert "optimised gradient" in only_failure(op, "gradient").message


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
        opdef.invariants(right)(lambda W, V: unordered(W, projectors(V)))
        assert check_op(right, order=1).passed["gradient"]
        wrong = self.eigenvectors(error=1.01)
        opdef.invariants(wrong)(lambda W, V: unordered(W, projectors(V)))
        only_failure(wrong, "gradient", order=1)
