"""Running on a device: what is copied there and back, and what stays."""

import re
import sys

import array_api_strict as xp
import numpy as np
import pytest
import scipy.special

import opdef
from opdef import ops
from opdef.core import devices
from tests.helpers import build

X = np.linspace(0.5, 2.5, 5)
DEVICE = xp.Device("device1")


def to_device(array):
    return xp.asarray(array, device=DEVICE, copy=True)


def to_host(array):
    return np.array(array.to_device(xp.Device("CPU_DEVICE")))


@pytest.fixture
def moves():
    """Registers the device "counted", and logs each move of an array as large as X."""
    log = []

    def logged(direction, move):
        def function(array):
            log.extend([direction] * (array.size == X.size))
            return move(array)

        return function

    opdef.register_device("counted", xp=xp, to_device=logged("in", to_device), to_host=logged("out", to_host))
    return log


@pytest.fixture
def executor(moves):
    return opdef.Executor("counted")


@pytest.fixture
def on_host():
    """An op with only a host kernel."""

    class LogGamma(opdef.OpMaker, type="log_gamma", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(LogGamma)(lambda ctx, X: scipy.special.gammaln(X))
    return LogGamma.call


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, host: [x * x + x], "in out"),
        (lambda x, host: [host(x)], ""),
        (lambda x, host: [host(host(x * x)) + x], "in out in out"),
        (lambda x, host: [host(x) * x, x * x], "in in out out"),
        (lambda x, host: [square := x * x, host(square)], "in out"),
        (lambda x, host: [y := host(x * x), y * x, y + x], "in out in out out"),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_a_value_crosses_at_most_once_and_explain_shows_it(moves, on_host, function, expected, optimize):
    program, feed, fetches = build(lambda x: function(x, on_host), X)
    executor = opdef.Executor("counted", optimize)
    for _ in range(2):
        moves.clear()
        np.testing.assert_allclose(executor.run(program, feed, fetches), function(X, scipy.special.gammaln))
        assert moves == expected.split()
    assert len(re.findall(r"copy", executor.explain(program, feed, fetches))) == len(moves)


def test_the_flag_turns_fallback_into_an_error(executor, on_host):
    program, feed, (square, y) = build(lambda x: [x * x, on_host(x)], X)
    executor.run(program, feed, [y])
    with opdef.flags(host_fallback=False):
        executor.run(program, feed, [square])
        with pytest.raises(opdef.UnimplementedError, match=r"log_gamma: .* counted, .*host_fallback is off") as caught:
            executor.run(program, feed, [y])
    assert "built at test_placement.py" in str(caught.value)


def test_a_composite_keeps_an_op_with_a_host_kernel_on_the_device(executor, moves):
    class Twice(opdef.OpMaker, type="twice"):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    opdef.kernel(Twice)(lambda ctx, X: 2 * X)
    opdef.composite(Twice)(lambda X: X + X)
    with opdef.flags(host_fallback=False):
        (found,) = executor.run(*build(lambda x: Twice.call(-x), X))
    assert (found.tolist(), moves) == ((-2 * X).tolist(), ["in", "out"])


def test_constants_and_parameters_go_there_once(executor, moves):
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", ["B", 1], "float64")
        loss = ops.sum((x * opdef.parameter("w", np.zeros(5)) - opdef.constant(X)) ** 2)
        step = opdef.optim.SGD(0.125).minimize(loss)
    for batch in (2, 2, 4, 2):
        executor.run(program, {"x": np.ones((batch, 1))}, [step])
    assert moves == ["in", "in"]
    np.testing.assert_allclose(executor.scope["w"], X)
    assert moves == ["in", "in", "out"]


def test_a_parameter_that_is_set_reaches_the_device(executor):
    program, feed, y = build(lambda x: x * opdef.parameter("w", X), X)
    executor.run(program, feed, y)
    executor.scope["w"] = np.ones(5)
    np.testing.assert_array_equal(executor.run(program, feed, y), [X])


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_a_feed_and_its_results_can_stay_there(executor, moves, dtype):
    program, _, y = build(lambda x: x * x, X)
    (found,) = executor.run(program, {"x0": to_device(np.arange(5, dtype=dtype))}, y, return_numpy=False)
    (found,) = executor.run(program, {"x0": found}, y, return_numpy=False)
    assert (found.device, found.dtype, moves) == (DEVICE, xp.float64, [])
    assert to_host(found).tolist() == [0, 1, 16, 81, 256]


def test_the_result_of_a_host_kernel_is_taken_there(executor, on_host):
    (found,) = executor.run(*build(on_host, X), return_numpy=False)
    np.testing.assert_array_equal(to_host(found), scipy.special.gammaln(X))


def test_a_result_that_stays_there_is_the_callers(executor):
    program, feed, fetches = build(lambda x: [x, opdef.constant(X)[::1], opdef.parameter("w", X), y := +x * 1, y], X)
    feed["x0"] = to_device(X)
    for _ in range(2):
        for result in executor.run(program, feed, fetches, return_numpy=False):
            np.testing.assert_array_equal(to_host(result), X)
            result[...] = 0


def test_a_device_that_shares_the_hosts_memory_hands_out_none_of_a_constants():
    opdef.register_device("shared", xp=xp, to_device=xp.asarray, to_host=np.asarray)
    executor, run = opdef.Executor("shared"), build(lambda: [opdef.constant(X)[::1], opdef.parameter("w", X)[::1]])
    for _ in range(2):
        for result in executor.run(*run):
            np.testing.assert_array_equal(result, X)
            result[...] = 0


def test_a_dtype_that_the_device_lacks_stays_on_the_host(executor):
    program, _, y = build(lambda x: x * x, X.astype("float16"))
    (found,) = executor.run(program, {"x0": to_device(np.arange(5, dtype="int8"))}, y, return_numpy=False)
    np.testing.assert_array_equal(found, np.array([0, 1, 4, 9, 16], "float16"), strict=True)


def test_wrong_feeds_on_a_device(executor):
    program, _, y = build(lambda x: -x, X.astype("float32"))
    with pytest.raises(opdef.InvalidArgumentError, match="is float64, which does not cast safely"):
        executor.run(program, {"x0": to_device(X)}, y)
    with pytest.raises(opdef.InvalidArgumentError, match="feed 'x0' is a Array"):
        opdef.Executor().run(program, {"x0": to_device(X.astype("float32"))}, y)


@pytest.mark.parametrize("views", [True, False])
def test_real_and_imag_are_views_there(executor, views):
    program, _, parts = build(lambda z: [ops.real(z), ops.imag(z)], X + 0j)
    z = to_device(X + 2j * X)
    with opdef.flags(use_stride_kernel=views):
        found = executor.run(program, {"x0": z}, parts, return_numpy=False)
    z[...] = 0
    np.testing.assert_array_equal([to_host(part) for part in found], np.array([X, 2 * X]) * (not views))


def test_a_kernel_that_returns_a_host_array_is_refused(executor):
    class Leaky(opdef.OpMaker, type="leaky"):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("N")

    opdef.kernel(Leaky, backend="any")(lambda ctx, X: np.ones(X.shape))
    with pytest.raises(opdef.PreconditionNotMetError, match="returned ndarray for Out, not an array on counted"):
        executor.run(*build(Leaky.call, X))


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(devices._devices, "gpu", raising=False)
    with pytest.raises(opdef.PreconditionNotMetError, match="install opdef with its `gpu` extra"):
        opdef.Executor("gpu")


@pytest.mark.parametrize(("place", "words"), [("CPU", "did you mean 'cpu'"), (None, "name of a device")])
def test_an_unknown_place(place, words):
    with pytest.raises(opdef.OpdefError, match=words):
        opdef.Executor(place)


@pytest.mark.parametrize("options", [{"name": "cpu"}, {"name": "any"}, {"to_host": None}])
def test_a_device_that_cannot_be_registered(options):
    with pytest.raises(opdef.InvalidArgumentError, match="device"):
        opdef.register_device(**{"name": "mine", "xp": xp, "to_device": to_device, "to_host": to_host} | options)
