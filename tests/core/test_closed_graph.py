"""The closed graph: tracing, equality, and replay into each builder."""

import copy
import pickle

import numpy as np
import pytest

import opdef
from opdef import TensorMeta, ops
from opdef.extend import Graph, trace
from tests.helpers import build, gradient, run

VECTOR = TensorMeta((3,), np.dtype("float64"))


def graph_of(function, *metas):
    return trace(function, metas or [VECTOR]).graph


def test_graphs_that_do_the_same_are_equal_and_others_are_not():
    def with_dead_code(value):
        ops.exp(value)
        return ops.sum(value * 2.0, 0)

    same = [graph_of(lambda x: ops.sum(x * 2.0, 0)), graph_of(with_dead_code)]
    others = [
        graph_of(lambda x: ops.sum(x * 3.0, 0)),
        graph_of(lambda x: ops.sum(2.0 * x, 0)),
        graph_of(lambda x: ops.sum(x * 2.0, 0, keepdims=True)),
        graph_of(lambda x: ops.prod(x * 2.0, 0)),
        graph_of(lambda x: (ops.sum(x * 2.0, 0), x)),
        graph_of(with_dead_code, TensorMeta((4,), VECTOR.dtype)),
    ]
    assert same[0] == same[1]
    assert len({*same, *others}) == 1 + len(others)


def test_a_graph_replays_into_a_program_into_eager_mode_and_into_another_graph(compute):
    graph = graph_of(lambda x: ops.sin(x) * [1.0, 2.0, 3.0])
    twice = graph_of(lambda x: graph(*graph(x)))
    x = np.array([0.1, 0.2, 0.3])
    np.testing.assert_allclose(compute(lambda x: twice(x)[0], x), np.sin(np.sin(x) * [1, 2, 3]) * [1, 2, 3])


def test_symbolic_dims_in_attrs_follow_the_operands():
    meta = TensorMeta(build(lambda x: x, np.ones(3), symbolic=True)[2].shape, VECTOR.dtype)
    graph = graph_of(lambda x: ops.sum(x) / x.shape[0] + ops.zeros((2 * x.shape[0],)), meta)
    assert run(lambda x: graph(x)[0], np.array([1.0, 3.0])).tolist() == [2.0] * 4


def test_operands_that_the_graph_was_not_traced_for_are_refused():
    graph = graph_of(lambda x: ops.sum(x) / x.shape[0])
    with pytest.raises(opdef.InvalidArgumentError, match=r"float64\[3\], but float64\[4\] was given"):
        graph(opdef.to_tensor(np.ones(4)))


def test_only_what_the_results_need_is_captured():
    used, unused = opdef.to_tensor(2.0), opdef.to_tensor(3.0)
    graph, captured = trace(lambda x: [x * unused, x * used + used][1], [VECTOR])
    assert len(graph.inputs) == 2
    assert [value is used for value in captured] == [True]


def test_a_part_of_a_program_becomes_a_graph():
    def part(x):
        y = ops.exp(x)
        return Graph.between([y], [y * y + 1])

    assert build(part, np.ones(3))[2] == graph_of(lambda y: y * y + 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_long_graph_is_copied_without_recursion(duplicate):
    def chain(x):
        for _ in range(2000):
            x = x + 1.0
        return x

    graph = graph_of(chain)
    assert duplicate(graph) == graph


def test_a_value_that_escapes_its_function_is_refused():
    kept = []
    graph_of(lambda x: kept.append(x) or x)
    for use in (lambda: kept[0] + 1, lambda: graph_of(lambda x: x + kept[0])):
        with pytest.raises(opdef.PreconditionNotMetError, match="which has returned"):
            use()


def test_gradients_in_a_composite_are_partial_whatever_surrounds_the_call(compute):
    class Slope(opdef.OpMaker, type="slope"):
        X = opdef.Input("*S", dtypes=opdef.FLOATING)
        Y = opdef.Input("*S", dtypes=opdef.FLOATING)
        Out = opdef.Output("*S")

    @opdef.composite(Slope)
    def slope(X, Y):
        return opdef.gradients(X * X * Y, X)[0]

    def calls(x):
        same = Slope.call(x, x)
        return [same, Slope.call(x, 3 * x), opdef.gradients(same, x)[0]]

    x = np.array([1.0, 2.0])
    np.testing.assert_allclose(compute(calls, x), [2 * x * x, 6 * x * x, 4 * x])
    opdef.testing.check_op(Slope, quick=True)


def test_gradients_in_a_gradient_rule_hold_the_arriving_gradient_fixed(compute):
    class Cube(opdef.OpMaker, type="cube"):
        X = opdef.Input("...", dtypes=opdef.FLOATING)
        Out = opdef.Output("...")

    @opdef.kernel(Cube)
    def cube(ctx, X):
        return X**3

    class CubeGradOpMaker(opdef.GradOpMaker, op=Cube):
        def apply(self, op):
            return {"X": opdef.gradients(op.X**3 * op.grad("Out"), op.X)[0]}

    def derivatives(x):
        (first,) = opdef.gradients(Cube.call(x) ** 2, x)
        return [first, *opdef.gradients(first, x)]

    x = np.array([1.0, 2.0])
    np.testing.assert_allclose(compute(derivatives, x), [6 * x**5, 30 * x**4])


def test_a_gradient_by_a_value_from_outside_the_traced_function_is_refused():
    def outer(w):
        doubled = 2 * w
        return trace(lambda x: opdef.gradients(x * doubled, w), [VECTOR])

    with pytest.raises(opdef.InvalidArgumentError, match="pass it to the function as an argument"):
        gradient(outer, np.ones(3))
