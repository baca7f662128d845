"""A plan that is cached, shared or made again gives what a fresh Executor would."""

import dataclasses
import threading

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests.helpers import build, script


def unary_op(function, **options):
    class Custom(opdef.OpMaker, type="custom", differentiable=False):
        X = opdef.Input("... N")
        Out = opdef.Output("... N")

    opdef.kernel(Custom, **options)(lambda ctx, X: function(X))
    return Custom.call


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("misbehave", "words"),
    [
        (lambda X: X[X > 0], r"returned float64\[1\].*float64\[3\] was inferred"),
        (np.emath.sqrt, "complex128"),
        (list, "returned list"),
        (lambda X: None, "returned None"),
        (lambda X: np.abs(X, out=X), "must not write to its inputs"),
    ],
)
def test_a_kernel_that_goes_wrong_only_for_some_values_is_caught_on_any_run(misbehave, words, optimize):
    custom = unary_op(lambda X: misbehave(X) if X.min() < 0 else X.copy())
    program, feed, mean = build(lambda x: ops.mean(custom(x + 0.0)), [1.0, 2.0, 3.0])
    executor = opdef.Executor(optimize=optimize)
    for _ in range(2):
        assert executor.run(program, feed, mean) == [2]
    errors = []
    for one in (executor, opdef.Executor(optimize=optimize)):
        with pytest.raises(opdef.OpdefError, match=words) as caught:
            one.run(program, {"x0": [-1.0, -2.0, 3.0]}, mean)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_every_output_of_a_kernel_is_checked_on_any_run():
    class Both(opdef.OpMaker, type="both", differentiable=False):
        X = opdef.Input("N")
        Same, Positive = opdef.Output("N"), opdef.Output("N")

    opdef.kernel(Both)(lambda ctx, X: (X, X[X > 0]))
    program, feed, mean = build(lambda x: ops.mean(Both.call(x)[1]), [1.0, 2.0, 3.0])
    executor = opdef.Executor()
    assert executor.run(program, feed, mean) == [2]
    with pytest.raises(opdef.PreconditionNotMetError, match="Positive"):
        executor.run(program, {"x0": [-1.0, -2.0, 3.0]}, mean)


def test_every_piece_of_a_batch_is_checked(small_pieces):
    custom = unary_op(lambda X: X[:, :1] if X.min() < 0 else X.copy())
    x = np.ones((400, 3))
    x[-150] = -1
    program, feed, output = build(lambda x: custom(x * 2), x)
    with opdef.flags(num_threads=1), pytest.raises(opdef.PreconditionNotMetError, match="was inferred"):
        opdef.Executor().run(program, feed, output)


class Opaque:
    def __init__(self, factor):
        self.factor = factor

    def __repr__(self):
        return "Opaque()"


@dataclasses.dataclass(frozen=True)
class Labelled:
    factor: float = dataclasses.field(compare=False, repr=False)


class Number(float):
    def __new__(cls, factor):
        number = super().__new__(cls)
        number.factor = factor
        return number


def long_array(factor):
    array = np.zeros(2001)
    array[1000] = factor
    return array


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        *((kind, lambda setting: setting.factor) for kind in (Opaque, Labelled, Number)),
        (lambda factor: (1, [Opaque(factor)]), lambda setting: setting[1][0].factor),
        (lambda factor: {"table": long_array(factor)}, lambda setting: setting["table"].sum()),
        ({2: 1, 3: True}.get, lambda setting: 3 if setting is True else 2),
        ({2: 0.0, 3: -0.0}.get, lambda setting: 2 + np.signbit(setting)),
        ({2: np.nan, 3: -np.nan}.get, lambda setting: 2 + np.signbit(setting)),
    ],
)
def test_nodes_are_merged_only_if_their_attrs_are_the_same(wrap, unwrap):
    class Scaled(opdef.OpMaker, type="scaled", differentiable=False):
        X = opdef.Input("...")
        Out = opdef.Output("...")
        setting: object = opdef.Attr()

    opdef.kernel(Scaled)(lambda ctx, X, *, setting: X * float(unwrap(setting)))
    two, three = wrap(2), wrap(3)
    program, feed, outputs = build(lambda x: [Scaled.call(x, one) for one in (two, three, two)], [1.0])
    executor = opdef.Executor()
    assert_array_equal(executor.run(program, feed, outputs), [[2], [3], [2]])
    assert len(executor.profile(program, feed, outputs)) == 2


@pytest.mark.parametrize("also_read_by_the_run", [False, True])
def test_a_step_that_another_thread_commits_during_planning_is_seen_whole_or_not_at_all(rng, also_read_by_the_run):
    x, versions = rng.standard_normal((3, 3)), [rng.standard_normal((3, 3)) for _ in range(2)]
    executor, pending = opdef.Executor(), versions[1:]

    def commit_meanwhile(X):
        if pending:
            thread = threading.Thread(target=executor.scope.update, args=[{"w": pending.pop()}])
            thread.start()
            thread.join()
        return X.copy()

    def function(x):
        w = opdef.parameter("w", versions[0])
        return (
            x @ ops.expm(unary_op(commit_meanwhile)(w - w.T)) + ops.sum(w * w) + (x * w if also_read_by_the_run else 0)
        )

    program, feed, output = build(function, x)
    for w in (*versions, versions[1]):
        expected = x @ scipy.linalg.expm(w - w.T) + np.sum(w * w) + x * w * also_read_by_the_run
        assert_allclose(executor.run(program, feed, output)[0], expected, rtol=1e-10)


def test_loading_the_code_generator_does_not_void_the_plan_that_asked_for_it(tmp_path):
    source = """
import opdef
from opdef.core import registry

registry.all_ops()
print(registry.generation)
import opdef.backends.cpu.regions.merging
print(registry.generation)
"""
    before, after = script(source, tmp_path)
    assert before == after
