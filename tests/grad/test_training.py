import numpy as np
import pytest

import opdef
from opdef import ops


@pytest.fixture
def program():
    with opdef.program_guard(opdef.Program()) as program:
        yield program


def names(pairs):
    return [(parameter.name, gradient.name) for parameter, gradient in pairs]


def test_pairs_come_in_the_order_of_declaration(program):
    w, b = opdef.parameter("w", [1.0, 2.0]), opdef.parameter("b", 3.0)
    x = opdef.data("x", ["B", 2], "float64")
    pairs = opdef.append_backward(ops.sum(b * b + x @ w) / x.shape[0])
    assert names(pairs) == [("w", "w@GRAD"), ("b", "b@GRAD")]
    for batch in ([[1.0, 2.0]], [[1.0, 2.0], [3.0, 8.0], [2.0, 2.0]]):
        dw, db = opdef.Executor().run(program, {"x": batch}, [gradient for _, gradient in pairs])
        np.testing.assert_allclose(dw, np.mean(batch, axis=0))
        np.testing.assert_allclose(db, 6)


def test_only_parameters_that_a_gradient_reaches_are_trainable(program):
    w, frozen, compared, _ = (opdef.parameter(name, 1.0) for name in ("w", "frozen", "compared", "unused"))
    loss = w * ops.stop_gradient(frozen) * (compared > 0) * opdef.parameter("count", 2)
    assert names(opdef.append_backward(loss)) == [("w", "w@GRAD")]


def test_optimiser_state_is_not_trainable(program):
    w = opdef.parameter("w", 1.0)
    step = opdef.optim.Adam().minimize(w * w)
    assert [parameter.name for parameter, _ in opdef.append_backward(w * step)] == ["w"]


def test_a_listed_parameter_that_the_loss_ignores_gets_zeros(program):
    w, _ = opdef.parameter("w", 3.0), opdef.parameter("unused", [1.0, 2.0])
    pairs = opdef.append_backward(w * w, ["unused", w])
    unused, dw = opdef.Executor().run(program, {}, [gradient for _, gradient in pairs])
    assert (unused.tolist(), dw) == ([0, 0], 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda w, x: (w,), r"one real float, but 'w' is float64\[2\]; reduce it"),
        (lambda w, x: (x * w[0],), r"one real float.*\[B\]"),
        (lambda w, x: (w[0] * 1j,), "one real float.*complex128"),
        (lambda w, x: (1.0,), "loss must be a variable of a program, not float"),
        (lambda w, x: (w[0], [x]), "'x' is float64.B. and of kind data"),
        (lambda w, x: (w[0], [w, "w"]), "'w' is listed twice"),
        (lambda w, x: (w[0], w), "a list of parameters, not Variable"),
        (lambda w, x: (w[0], ["W"]), "did you mean 'w'"),
    ],
)
def test_refusals(program, arguments, message):
    given = arguments(opdef.parameter("w", [1.0, 2.0]), opdef.data("x", ["B"], "float64"))
    with pytest.raises(opdef.OpdefError, match=f"append_backward: .*{message}"):
        opdef.append_backward(*given)
