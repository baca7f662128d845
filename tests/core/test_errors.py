"""A message names the op, the slot or attr, what was expected, what came, and the line that built the node."""

import math
import pickle

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import gradient, run


@pytest.mark.parametrize(
    ("ours", "built_in"),
    [
        (opdef.InvalidArgumentError, ValueError),
        (opdef.NotFoundError, KeyError),
        (opdef.UnimplementedError, NotImplementedError),
        (opdef.PreconditionNotMetError, RuntimeError),
        (opdef.ResourceExhaustedError, MemoryError),
    ],
)
def test_each_error_is_a_built_in_one_too_and_survives_pickling(ours, built_in):
    error = pickle.loads(pickle.dumps(ours("it's wrong").at("eigh", None)))
    assert isinstance(error, opdef.OpdefError)
    assert isinstance(error, built_in)
    assert str(error) == "eigh: it's wrong"
    assert type(ours.__new__(ours, "as tblib unpickles it")) is ours


def test_a_wrong_shape_while_building():
    with opdef.program_guard(opdef.Program()) as program:
        cov = opdef.data("cov", ["B", 3, 4], "float64")
        with pytest.raises(opdef.InvalidArgumentError) as caught:
            _w, _v = ops.eigh(cov)
    assert str(caught.value) == (
        "eigh: X must have shape [..., N, N], but 'cov' has shape [B, 3, 4] (N is 3, then 4)\n"
        f"  built at test_errors.py:{caught.tb.tb_lineno}: _w, _v = ops.eigh(cov)"
    )
    assert program.ops == []


def test_a_wrong_shape_that_only_a_feed_reveals():
    with opdef.program_guard(opdef.Program()) as program:
        w, _ = ops.eigh(opdef.data("cov", ["M", "N"], "float64"))
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        opdef.Executor().run(program, {"cov": np.ones((3, 4))}, [w])
    first, second = str(caught.value).splitlines()
    assert first == "eigh: X must have shape [..., N, N], but 'cov' has shape [3, 4] (N is 3, then 4)"
    assert second.endswith('w, _ = ops.eigh(opdef.data("cov", ["M", "N"], "float64"))')


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.eigh(x.astype("int32")), "eigh: X must have one of the dtypes float32, .* has dtype int32"),
        (lambda x: ops.eigh(x, UPLO="Q"), "eigh: attr UPLO cannot be 'Q': it should be 'L' or 'U'"),
        (lambda x: ops.eigh(x, uplo="L"), "eigh: there is no attr or input 'uplo'; did you mean 'UPLO'"),
        (lambda x: ops.eigh(x, "L", 1), r"eigh: it takes \(a, UPLO\) by position, but 3"),
        (lambda x: ops.eigh("x"), "eigh: input X cannot be read as an array of numbers"),
        (lambda x: ops.dot(x), "dot: input Y is required"),
        (lambda x: ops.solve(x, x.astype("float32")), r"solve: mixed dtypes: .* convert one with ops\.cast"),
        (lambda x: ops.concat(x), "concat: input X takes a list of tensors"),
    ],
)
@pytest.mark.parametrize("mode", [run, lambda call, x: call(opdef.to_tensor(x))])
def test_a_wrong_call(call, words, mode):
    with pytest.raises(opdef.InvalidArgumentError, match=rf"^{words}.*\n  built at test_errors\.py:\d+: \(lambda x: "):
        mode(call, np.eye(2))


def test_a_misspelt_op():
    with pytest.raises(AttributeError, match="no op 'matmull'; did you mean 'matmul'"):
        ops.matmull  # noqa: B018


@pytest.fixture
def faulty():
    class Faulty(opdef.OpMaker, type="faulty"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("N")

    return Faulty


@pytest.mark.parametrize(
    ("compute", "kind", "words"),
    [
        (lambda ctx, X: X[5], opdef.PreconditionNotMetError, "raised IndexError"),
        (lambda ctx, X: np.linalg.cholesky(-X[None]), opdef.InvalidArgumentError, "raised LinAlgError"),
        (lambda ctx, X: np.negative(X, out=X), opdef.InvalidArgumentError, "must not write to its inputs"),
        (lambda ctx, X: X[:0].copy(), opdef.PreconditionNotMetError, r"float64\[0\] for Out, but float64\[1\] was"),
    ],
)
@pytest.mark.parametrize("mode", [run, lambda call, x: call(x)])
def test_a_failure_in_a_kernel(faulty, compute, kind, words, mode):
    opdef.kernel(faulty)(compute)
    with pytest.raises(kind, match=rf"^faulty: kernel <lambda> .*{words}.*\n  built at test_errors\.py.*faulty\.call"):
        mode(lambda x: faulty.call(x), np.ones(1))


def eager_gradient(function, x):
    x = opdef.to_tensor(x, requires_grad=True)
    return opdef.gradients(function(x), [x])


@pytest.mark.parametrize("slope", [np.asarray, lambda x: math.exp(x[0]), lambda x: 1 if x[0] > 0 else 0])
@pytest.mark.parametrize("mode", [gradient, eager_gradient])
def test_a_rule_that_asks_for_a_value_is_told_what_to_write(faulty, slope, mode):
    opdef.kernel(faulty)(lambda ctx, X: np.exp(X))

    class Rule(opdef.GradOpMaker, op=faulty):
        def apply(self, op):
            return {"X": op.grad("Out") * slope(op.X)}

    with pytest.raises(opdef.OpdefError, match=r"^faulty: .* has no value .*n place of .*\n  built at "):
        mode(faulty.call, np.ones(1))
