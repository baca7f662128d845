"""An op with `pure=False` runs once for each node, on whole arrays, in every run."""

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from tests.backends.dask.chunked import on_chunks
from tests.helpers import build, gradient, run


def declare(**traits):
    """Declares `tick`, which multiplies by the number of its run. Returns the shapes that it has seen."""

    class Tick(opdef.OpMaker, type="tick", linear_in=["X"], **traits):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        Count = opdef.Output("...")

    @opdef.kernel(Tick)
    def tick(ctx, X):
        shapes.append(X.shape)
        return np.asarray(X * len(shapes)), np.full_like(X, len(shapes))

    class TickGradOpMaker(opdef.GradOpMaker, op=Tick):
        def apply(self, op):
            return {"X": op.grad("Out") * op.Count}

    shapes = []
    return shapes


@pytest.fixture
def shapes():
    return declare(pure=False)


def test_it_is_not_merged(shapes):
    assert run(lambda x: ops.tick(x).out + ops.tick(x).out, 1.0) == 3


def test_it_is_not_folded(shapes):
    arguments, executor = build(lambda x: [x * ops.tick(opdef.constant(1.0)).out], 1.0), opdef.Executor()
    assert [executor.run(*arguments)[0] for _ in range(3)] == [1, 2, 3]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("pure", [True, False])
def test_it_is_not_split_among_threads(pure):
    shapes = declare(pure=pure)
    run(lambda x: ops.exp(ops.tick(ops.exp(x)).out), np.zeros((64, 8)))
    assert (shapes == [(64, 8)]) != pure


def test_it_is_not_split_or_merged_on_dask(shapes):
    arguments = on_chunks(lambda x: [ops.tick(x).out + ops.tick(x).out], np.ones((64, 8)), chunks=[(16, 8)])
    np.testing.assert_array_equal(opdef.Executor(place="dask").run(*arguments)[0], np.full((64, 8), 3))
    assert shapes == [(64, 8)] * 2


def test_a_rewrite_is_not_shown_it(shapes):
    extend.rewrite("negative")(lambda op: (inner := op.source(op.X, "tick")) and ops.tick(-inner.X).out)
    assert run(lambda x: (y := ops.tick(x).out) + -y, 1.0) == 0


def test_its_gradient_sees_the_values_of_its_one_run(shapes):
    assert gradient(lambda x: ops.tick(x).out, 5.0) == len(shapes) == 1
    x = opdef.to_tensor(5.0, requires_grad=True)
    y = ops.tick(x).out
    assert (y.numpy(), opdef.gradients(y, [x])[0].numpy(), len(shapes)) == (10, 2, 2)


@pytest.mark.parametrize("pure", [True, False])
def test_a_gradient_through_a_composite_does_not_run_it_again(shapes, pure):
    class Wrapped(opdef.OpMaker, type="wrapped", pure=pure):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.composite(Wrapped)(lambda X: ops.exp(ops.tick(X).out))
    with pytest.raises(opdef.UnimplementedError, match=r"wrapped: .*would run it a second time"):
        gradient(ops.wrapped, 1.0)


def test_the_checker_leaves_out_comparisons_and_asks_for_the_word_where_it_is_missing(shapes):
    passed = opdef.testing.check_op("tick", quick=True).passed
    assert set(passed) == {"runs", "shape", "dtype", "inputs unchanged", "aliasing", "gradient runs"}
    declare()
    with pytest.raises(AssertionError, match="say pure=False"):
        opdef.testing.check_op("tick", quick=True)
