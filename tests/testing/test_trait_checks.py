"""The checker finds a wrong `moves`, `of_square` or `spectrum`."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.testing import check_op
from tests.testing.planted import decomposition, only_failure


def mover(moves, function):
    class Mover(opdef.OpMaker, type="planted", moves=moves):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("N")

    opdef.composite(Mover)(lambda X: function(X))
    return Mover


@pytest.mark.parametrize(
    ("moves", "function"),
    [("copies", np.flip), ("pads", lambda x: np.pad(x, (1, 0))[:-1]), ("adds", np.cumsum)],
)
def test_a_true_moves_passes(moves, function):
    assert check_op(mover(moves, function), quick=True).passed["moves"]


@pytest.mark.parametrize(
    ("moves", "function"),
    [
        ("copies", np.sort),
        ("copies", lambda x: np.pad(x, (1, 0))[:-1]),
        ("pads", np.cumsum),
        ("adds", lambda x: x / 2),
        ("adds", lambda x: x**3),
    ],
)
def test_a_false_one_is_found(moves, function):
    assert f"moves={moves!r}" in only_failure(mover(moves, function), "moves", quick=True).message


def length(factor):
    class Length(opdef.OpMaker, type="planted"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("")

    opdef.kernel(Length)(lambda ctx, X: np.asarray(np.linalg.norm(X)))

    class Rule(opdef.GradOpMaker, op=Length):
        def apply(self, op):
            return {"X": op.grad("Out") * op.X / op.Out}

        def of_square(self, op):
            return {"X": factor * op.grad("Out") * op.X}

    return Length


def test_a_right_of_square_passes():
    assert check_op(length(1), quick=True).passed["of_square"]


def test_a_wrong_of_square_is_found():
    assert "half the squared result" in only_failure(length(2), "of_square", quick=True).message


def test_a_rule_that_is_finite_at_a_tie_passes():
    assert check_op(decomposition(lambda gaps: gaps == 0), quick=True, order=1).passed["spectrum"]


def test_one_that_divides_by_a_tie_is_found():
    planted = decomposition(lambda gaps: ops.eye(gaps.shape[-1]) == 1)
    assert "not finite" in only_failure(planted, "spectrum", quick=True, order=1).message
