import collections
import functools
import gc
import weakref

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.transforms.function import CACHE_SIZE
from tests.helpers import run

X = np.array([1.0, 2.0, 3.0])


def counted(f, **options):
    """`f` as an opdef.function, and the list of its traces."""
    traces = []

    @functools.wraps(f)
    def counting(*args, **kwargs):
        traces.append(None)
        return f(*args, **kwargs)

    return opdef.function(counting, **options), traces


def test_arguments_and_results_nest_and_dicts_keep_their_order():
    Pair = collections.namedtuple("Pair", "low high")

    @opdef.function
    def f(params, *, bounds):
        clipped = ops.clip(params["w"][0] * params["b"], bounds.low, bounds.high)
        return {"keys": list(params), "out": (clipped, None, 3), "pair": Pair(bounds.low, np.ones(2))}

    result = f({"w": [X], "b": 2.0}, bounds=Pair(3.0, 5.0))
    assert result["keys"] == ["w", "b"]
    assert (type(result["out"][0]), result["out"][0].tolist(), *result["out"][1:]) == (np.ndarray, [3, 4, 5], None, 3)
    assert (result["pair"].low, result["pair"].high.tolist()) == (3, [1, 1])


def test_arrays_and_floats_are_fed_and_all_else_is_static():
    f, traces = counted(lambda x, scale, power: scale * x**power)
    for x, scale, power, count in [(X, 1.0, 2, 1), (X + 1, 0.5, 2, 1), (X, 1.0, 3, 2), (X[:2], 1.0, 3, 3)]:
        np.testing.assert_allclose(f(x, scale, power), scale * x**power)
        assert len(traces) == count
    kind = opdef.function(lambda value: type(value).__name__)
    assert [kind(1), kind(True), kind("1")] == ["int", "bool", "str"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "complex64"])
@pytest.mark.parametrize("number", [0.5, np.float64(0.5), 0.5j])
def test_a_python_number_takes_the_dtype_beside_it_as_in_numpy(dtype, number):
    def f(x, t):
        return x * t, (-t * 2 + t) * x, abs(t) + x

    x = X.astype(dtype)
    for found, expected in zip(opdef.function(f)(x, number), f(x, number), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_one_trace_serves_every_size_of_a_symbolic_dim():
    f, traces = counted(lambda x, p: ops.sum(x @ p["w"], 0) / x.shape[0], shapes={"x": ["B", 3], "p.w": [3, None]})
    for rows in 1, 2, 5:
        x, w = np.arange(3.0 * rows).reshape(rows, 3), np.ones((3, rows))
        np.testing.assert_allclose(f(x, {"w": w}), (x @ w).mean(0))
    assert len(traces) == 1
    with pytest.raises(opdef.InvalidArgumentError, match=r"feed 'x' must have shape \[B, 3\]"):
        f(np.ones((2, 4)), {"w": w})
    with pytest.raises(opdef.NotFoundError, match="shapes names 'y'"):
        opdef.function(lambda x: x, {"y": ["B"]})(X)


def test_its_program_is_saved_loaded_and_called_by_its_feeds(tmp_path, compute):
    f = opdef.function(lambda x, params: x * params["w"] + params["b"], shapes={"x": ["B"]})
    program = f.program(X, {"w": 2.0, "b": 1.0})
    assert program.feed_names == ["x", "params.w", "params.b"]
    opdef.save(program, tmp_path / "f.json")
    loaded, others = opdef.function(opdef.load(tmp_path / "f.json")), {"params.w": 3.0, "params.b": 1}
    assert loaded(x=X[:2], **others).tolist() == [4, 7]
    assert compute(lambda x: opdef.gradients(loaded(x=x, **others), x)[0], X).tolist() == [3, 3, 3]
    with pytest.raises(opdef.NotFoundError, match="need a feed for 'x'"):
        loaded(**others)


def test_it_inlines_and_has_two_derivatives_in_every_mode(compute):
    inner = opdef.function(lambda x, y: x * x * y)
    outer = opdef.function(lambda x: inner(x, x) + inner(X, 2.0))

    def derivatives(x):
        (first,) = opdef.gradients(y := outer(x), x)
        return [y, first, *opdef.gradients(first, x)]

    np.testing.assert_allclose(compute(derivatives, X), [X**3 + 2 * X**2, 3 * X**2, 6 * X])


def test_gradients_work_inside_it():
    f = opdef.function(lambda x, t: opdef.gradients(ops.sin(x * t), [x, t]))
    np.testing.assert_allclose(np.append(*f(X, 2.0)), [*2 * np.cos(2 * X), np.sum(X * np.cos(2 * X))])


def test_tensors_that_it_closes_over_are_never_stale():
    f = opdef.function(lambda x: x * w)
    for value in 2.0, 3.0:
        w = opdef.to_tensor(value, requires_grad=True)
        assert f(X).numpy().tolist() == (value * X).tolist()
        assert opdef.gradients(f(X), w)[0].item() == 6
    assert run(lambda v: opdef.function(lambda x: x * v)(X), X).tolist() == [1, 4, 9]


def test_results_are_the_callers_own():
    f = opdef.function(lambda x: (x, np.zeros(2)))
    x = X.copy()
    for result in f(x):
        result += 1
    assert [result.tolist() for result in f(x)] == [X.tolist(), [0, 0]]


def test_its_cache_is_bounded():
    class Option:
        pass

    f, options = opdef.function(lambda x, option: x + 1), weakref.WeakSet()
    for _ in range(2 * CACHE_SIZE):
        options.add(option := Option())
        f(X, option)
    gc.collect()
    assert len(options) == CACHE_SIZE


def test_it_serves_as_a_method():
    class Model:
        scale = 2

        @opdef.function
        def apply(self, x):
            return self.scale * x

    assert Model().apply(X).tolist() == [2, 4, 6]


def test_a_python_if_on_a_traced_value_says_what_to_write():
    with pytest.raises(opdef.PreconditionNotMetError, match=r"`if`, use np\.where or opdef\.cond.*opdef\.while_loop"):
        opdef.function(lambda x: x if ops.sum(x) > 0 else -x)(X)


def test_a_static_argument_must_be_hashable():
    with pytest.raises(opdef.InvalidArgumentError, match="must be hashable"):
        opdef.function(lambda x, options: x)(X, {1, 2})
