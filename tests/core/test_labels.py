"""What an op says about its dims: threads and Dask act on it, and the checker refuses what is false."""

import dask.array as da
import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.extend import Combine, Labels, axis_rule
from opdef.testing import check_op
from tests.helpers import build
from tests.testing.planted import failures


def along_axis(compute, seen=None):
    class Along(opdef.OpMaker, type="along", differentiable=False):
        X = opdef.Input("*S", dtypes=["float64"])
        Out = opdef.Output("*S")
        axis: opdef.Axis = -1

    @opdef.kernel(Along)
    def reference(ctx, X, *, axis):
        if not -X.ndim <= axis < X.ndim:
            raise opdef.InvalidArgumentError("no such dim")
        (seen if seen is not None else []).append(X.shape)
        return np.array(compute(X, axis))

    return Along


def with_rule(compute, out, rule):
    class Ruled(opdef.OpMaker, type="ruled", differentiable=False):
        X = opdef.Input("M N", dtypes=["float64"])
        Out = opdef.Output(out)

    opdef.kernel(Ruled)(lambda ctx, X: compute(X))
    axis_rule(Ruled)(lambda X: rule)
    return Ruled


@pytest.mark.parametrize(("axis", "is_cut"), [(1, True), (-1, True), (0, False)])
def test_threads_cut_the_first_dim_unless_an_axis_attr_names_it(axis, is_cut, small_pieces, rng):
    seen, x = [], rng.standard_normal((64, 5))
    flip = along_axis(np.flip, seen)
    program, feed, out = build(lambda x: flip.call(x, axis), x)
    np.testing.assert_array_equal(opdef.Executor().run(program, feed, [out])[0], np.flip(x, axis))
    assert (seen != [x.shape]) == is_cut


def test_dask_cuts_every_dim_that_no_axis_attr_names(rng):
    seen, x = [], rng.standard_normal((4, 5, 6))
    flip = along_axis(np.flip, seen)
    program, _, out = build(lambda x: flip.call(x, 1), x)
    (found,) = opdef.Executor("dask").run(program, {"x0": da.from_array(x, (2, 3, 2))}, [out])
    np.testing.assert_array_equal(found, x[:, ::-1])
    assert seen == [(2, 5, 2)] * 6


def test_threads_and_dask_combine_the_pieces_as_a_rule_says(small_pieces, rng):
    seen, x = [], rng.standard_normal((64, 6))
    rule = Labels(X="m n", Out="n", combine=Combine("sum"))
    squares = with_rule(lambda x: seen.append(x.shape) or (x * x).sum(0), "N", rule)
    program, feed, out = build(lambda x: squares.call(-x), x)
    np.testing.assert_allclose(opdef.Executor().run(program, feed, [out])[0], (x * x).sum(0))
    assert len(seen) > 1
    seen.clear()
    (found,) = opdef.Executor("dask").run(program, {"x0": da.from_array(x, (32, 3))}, [out])
    np.testing.assert_allclose(found, (x * x).sum(0))
    assert {columns for _, columns in seen} == {3}
    assert max(seen)[0] <= 32


def test_an_op_that_is_not_pure_is_never_cut(small_pieces):
    class Count(opdef.OpMaker, type="count", differentiable=False, pure=False):
        X = opdef.Input("*S", dtypes=["float64"])
        Out = opdef.Output("*S")
        axis: opdef.Axis = -1

    opdef.kernel(Count)(lambda ctx, X, *, axis: np.full(X.shape, float(X.size)))
    program, feed, out = build(Count.call, np.zeros((64, 5)))
    assert (opdef.Executor().run(program, feed, [out])[0] == 320).all()
    assert (opdef.Executor("dask").run(program, {"x0": da.zeros((64, 5), chunks=8)}, [out])[0] == 320).all()


def test_pieces_of_one_entry_keep_their_first_dim_through_squeeze(small_pieces, rng):
    x = rng.standard_normal((3, 1, 200))
    program, feed, out = build(lambda x: ops.sort(ops.squeeze(ops.sort(x))), x)
    executor = opdef.Executor()
    assert "pieces of 1 rows" in str(executor.explain(program, feed, [out]))
    np.testing.assert_array_equal(executor.run(program, feed, [out])[0], np.sort(x[:, 0]))


def test_the_checker_holds_an_op_to_its_axis_attr():
    assert check_op(along_axis(np.cumsum)).passed["labels"]
    message = failures(along_axis(lambda x, axis: np.flip(x)))["labels"].message
    assert "dim 0 of X is cut in two, which the op's Axis attrs allow" in message


@pytest.mark.parametrize(
    ("compute", "out", "rule", "sound"),
    [
        (lambda x: np.cumsum(x, 1), "M N", Labels(X="m _", Out="m _"), True),
        (lambda x: np.cumsum(x, 0), "M N", Labels(X="m _", Out="m _"), False),
        (lambda x: np.cumsum(x, 1), "M N", Labels(X="m n", Out="m n"), False),
        (lambda x: x.T.copy(), "N M", Labels(X="m n", Out="n m"), True),
        (lambda x: x.sum(0), "N", Labels(X="m n", Out="n", combine=Combine("sum")), True),
        (lambda x: x.prod(0), "N", Labels(X="m n", Out="n", combine=Combine("sum")), False),
        (lambda x: x.prod(0), "N", Labels(X="m n", Out="n", combine=Combine("prod")), True),
    ],
)
def test_the_checker_holds_an_op_to_its_rule(compute, out, rule, sound):
    op = with_rule(compute, out, rule)
    assert check_op(op).passed["labels"] if sound else "axis rule allows" in failures(op)["labels"].message


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("m n", "must return Labels or None"),
        (Labels(X="m n", out="m n"), "names 'out', which is no slot"),
        (Labels(X="m n", Out="m n", resized=["shape"]), "names 'shape', which is no attr"),
        (Labels(X="m", Out="m n"), r"gives X the labels 'm', but it is float64\[64, 5\]"),
        (Labels(X="m ...", Out="m n"), r"\.\.\. must come first"),
    ],
)
def test_a_malformed_rule_is_named(rule, words, small_pieces):
    program, feed, out = build(with_rule(np.negative, "M N", rule).call, np.ones((64, 5)))
    with pytest.raises(opdef.InvalidArgumentError, match=f"ruled: .*{words}"):
        opdef.Executor().run(program, feed, [out])
