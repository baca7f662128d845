"""Random programs of mixed dtypes, whose ops round alike on every kernel, give equal values optimised or not."""

import contextlib
import itertools
import operator

import ml_dtypes
import numpy as np
import pytest

import opdef
from opdef import ops
from tests.runtime.test_random_programs import PROGRAMS

DTYPES = [*["float32", "float64"] * 4, "float16", ml_dtypes.bfloat16, "bool", "bool", "int8", "uint8", "int64"]
UNARY = [
    *(ops.negative, ops.abs, ops.relu, ops.sqrt, ops.floor, ops.sign, ops.isnan, ops.isinf, ops.logical_not),
    *(lambda x: x * 1, lambda x: x / 1, lambda x: x**2, lambda x: 0.5 - x, lambda x: x != 0, lambda x: ~x),
    *(lambda x: x.astype(bool), lambda x: x.astype("float32"), lambda x: x.copy(), lambda x: ops.clip(x, 0, 1)),
    *(lambda x: x.T, lambda x: x[::-1], lambda x: x[..., 1:], lambda x: x[:, None], lambda x: ops.reshape(x, -1)),
    lambda x: ops.broadcast_to(x[..., None], (*x.shape, 2)),
]
ALONG = [
    *(ops.max, ops.cumsum, ops.sort, ops.argmax, ops.any),
    lambda x, axis: ops.sum(x > 0, axis),
    lambda x, axis: ops.sum((x > 0).astype("float32"), axis, keepdims=True),
    lambda x, axis: ops.take(x, [0, -1, 0], axis) if x.meta.size else x,
    lambda x, axis: ops.concat([x, x], axis),
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.gt, operator.eq, operator.and_, operator.xor),
    *(ops.maximum, ops.minimum, ops.logical_or),
    lambda x, y: x / (abs(y) + 1),
    lambda x, y: ops.where(x > 0, y, x),
]


def random_program(rng):
    def choose(choices):
        return choices[rng.integers(len(choices))]

    def pick():
        return choose(values[-3:] if rng.random() < 0.6 else values)

    dims = [choose([0, 1, 7, 33, 33, 65, 65]), *(choose([1, 2, 3, 17]) for _ in range(rng.integers(3)))]
    feed, main_dtype = {}, choose(DTYPES)
    for name in "xy":
        array = (rng.integers(0, 17, dims) / 4).astype(main_dtype if rng.random() < 0.7 else choose(DTYPES))
        if array.dtype.kind not in "biu" and array.size:
            array -= 2
            array.flat[rng.integers(array.size, size=2)] = np.nan, np.inf
        feed[name] = choose([np.array, np.asfortranarray])(array)
    feed["alias"] = choose([feed["x"], feed["x"][::-1], feed["x"][:1], feed["y"][..., :1]])
    with opdef.program_guard(opdef.Program()) as program:
        values = [opdef.data(name, array.shape, array.dtype) for name, array in feed.items()]
        for _ in range(rng.integers(5, 40)):
            along = choose(ALONG), (rng.integers(-1, 2),)
            function, others = choose([(choose(UNARY), ()), *[(choose(BINARY), (pick(),))] * 2, along])
            with contextlib.suppress(opdef.InvalidArgumentError):
                value = function(pick(), *others)
                values += [value] if value.meta.size < 50_000 else []
    return program, feed, [values[-1], *(pick() for _ in range(5))]


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_values_are_equal_and_the_callers_own(seed, compiled, small_pieces):
    program, feed, fetches = random_program(np.random.default_rng(seed))
    fed = {name: array.tobytes() for name, array in feed.items()}
    expected, executor = opdef.Executor(optimize=False).run(program, feed, fetches), opdef.Executor()
    with opdef.flags(num_threads=1 + seed % 3, use_stride_kernel=seed % 5 > 0):
        results = [array for _ in range(2) for array in executor.run(program, feed, fetches)]
    for found, wanted in zip(results, expected * 2, strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_array_equal(found.astype(float), wanted.astype(float), strict=True)
    own = [array for array in results if not any(np.may_share_memory(array, x) for x in feed.values())]
    assert not any(np.may_share_memory(*pair) for pair in itertools.combinations(own, 2))
    assert {name: array.tobytes() for name, array in feed.items()} == fed
