"""A user's rewrite is applied, and blamed, like a built-in one."""

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from tests.helpers import run

X = np.arange(3.0)


@pytest.fixture
def calls():
    """Declares `flip`, whose kernel records its runs."""

    class Flip(opdef.OpMaker, type="flip_sign", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    shapes = []
    opdef.kernel(Flip)(lambda ctx, X: shapes.append(X.shape) or np.asarray(-X))
    return shapes


def test_it_takes_the_place_of_the_users_kernel_only_when_optimising(calls):
    @extend.rewrite("flip_sign")
    def twice(op):
        inner = op.source(op.X, "flip_sign")
        return inner and inner.X

    for optimize, runs in ((True, 0), (False, 2)):
        np.testing.assert_array_equal(run(lambda x: ops.flip_sign(ops.flip_sign(x)), X, optimize=optimize), X)
        assert len(calls) == runs


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda op: 1 / 0, "rewrite <lambda>.*division"),
        (lambda op: op.X[1:], "changed the shape"),
        (lambda op: 3, "changed the shape"),
    ],
)
def test_a_faulty_rule_is_named_with_its_op(calls, rule, message):
    extend.rewrite("flip_sign")(rule)
    with pytest.raises(opdef.OpdefError, match=f"flip_sign: .*{message}"):
        run(ops.flip_sign, X)


def test_the_checker_finds_a_wrong_rule_until_it_is_defined_again(calls):
    extend.rewrite("flip_sign")(lambda op: op.X)
    with pytest.raises(AssertionError, match="with the op's rewrites, disagrees"):
        opdef.testing.check_op("flip_sign", quick=True)
    extend.rewrite("flip_sign")(lambda op: -op.X)
    opdef.testing.check_op("flip_sign", quick=True)
