"""A loop runs chunk by chunk where its body allows it, and whole where it does not."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.backends.dask.chunked import assert_as_local


def recurrence(xs, weights):
    def step(carry, x):
        count, h = carry
        h = ops.tanh(h @ weights + x / (1 + count))
        return (count + 1, h), ops.sum(h * h, 1)

    (count, h), ys = opdef.scan(step, (0, ops.zeros_like(xs[0])), xs)
    return count, h, ys


def with_gradients(xs, weights):
    loss = ops.sum(recurrence(xs, weights)[2])
    return loss, *opdef.gradients(loss, [xs, weights])


def mapped(xs, weights):
    def series(xs):
        return opdef.scan(lambda h, x: (ops.solve(weights + ops.diag(h * h), x), None), ops.ones((2,)), xs)[0]

    return [opdef.vmap(series, 1)(xs)]


def nested(xs, weights):
    def step(h, x):
        h = opdef.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, ops.sin(c[1] @ weights)), (0, h + x))[1]
        return opdef.cond(weights[0, 0] > 0, lambda: ops.reshape(h[:, None] * 2, h.shape), lambda: h), None

    return [opdef.scan(step, xs[0], xs)[0]]


def total_from(first):
    return lambda xs, weights: opdef.scan(lambda total, x: (total + ops.sum(x @ weights), total), first, xs)


def centred(xs, weights):
    return [opdef.scan(lambda h, x: (h + x - ops.mean(h, 0), None), xs[0], xs)[0]]


def squared_total(xs, weights):
    return [opdef.scan(lambda total, x: (total + ops.sum(x) ** 2, None), 0.0, xs)[0]]


def until_all_are_small(xs, weights):
    return [opdef.while_loop(lambda x: ops.max(abs(x)) > 0.1, lambda x: x / 2, xs[0] ** 3)]


def with_a_constant_for_each(xs, weights):
    return [opdef.scan(lambda h, x: (h * np.arange(6.0)[:, None] + x, None), xs[0], xs)[0]]


def loops_in_blocks(function, rng):
    """For each stage that has a loop, whether it is cut."""
    plan = assert_as_local(function, rng.normal(size=(4, 6, 2)), rng.random((2, 2)), chunks=[(4, 2, 2), None])
    stages = [stage for stage in plan.split("  stage ")[1:] if "scan(" in stage or "while_loop(" in stage]
    return {"3 blocks" in stage.splitlines()[0] for stage in stages}


@pytest.mark.parametrize("function", [recurrence, with_gradients, mapped, nested, total_from(0.0)])
def test_a_body_that_keeps_entries_apart_runs_on_each_chunk(function, rng):
    assert loops_in_blocks(function, rng) == {True}


@pytest.mark.parametrize(
    "function", [total_from(1.0), centred, squared_total, until_all_are_small, with_a_constant_for_each]
)
def test_one_that_mixes_them_gets_the_whole_batch(function, rng):
    assert loops_in_blocks(function, rng) == {False}
