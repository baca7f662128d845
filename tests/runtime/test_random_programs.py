"""Seeded random programs give the same results, optimised or not."""

import operator
import os

import numpy as np
import pytest

import opdef
from opdef import ops

PROGRAMS = int(os.environ.get("OPDEF_TEST_RANDOM_PROGRAMS", 60))
UNARY = [
    *(ops.tanh, ops.sin, ops.cos, ops.sigmoid, ops.relu, ops.arctan, ops.square, ops.negative, ops.abs),
    ops.stop_gradient,
    lambda x: ops.exp(-x * x),
    lambda x: ops.expm1(ops.tanh(x)),
    lambda x: ops.log(x * x + 0.5),
    lambda x: ops.log1p(abs(x)),
    lambda x: ops.sqrt(x * x + 0.25),
    lambda x: ops.clip(x, -0.7, 0.9),
    lambda x: (abs(x) + 0.5) ** 0.7,
    lambda x: x**2 * 1 / 1,
    lambda x: ops.where(ops.isfinite(x), x, 0.5),
    lambda x: x.astype("float64"),
    lambda x: (x > 0.123).astype(x.dtype) * x,
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.add, operator.mul, ops.maximum, ops.minimum),
    lambda x, y: x / (y * y + 0.5),
    lambda x, y: ops.where(x < y + 0.321, x, y),
    lambda x, y: ops.where((x > 0.2) & ~(y > 0.3), 2.0, x * y),
]


class RandomProgram:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = rng.choice(["float32", "float64"])
        self.dims = [int(rng.choice([1, 2, 3, 5, 16, 37])) for _ in range(rng.integers(1, 4))]
        self.dims[0] = int(rng.choice([0, 1, 7, 40, 130], p=[0.04, 0.06, 0.3, 0.4, 0.2]))
        self.has_non_finite = rng.random() < 0.3
        self.feed, self.program = {}, opdef.Program()
        with opdef.program_guard(self.program):
            self.inputs = [self.new_input(whole=index == 0) for index in range(3)]
            self.values = [*self.inputs, opdef.constant(self.array(self.shape()))]
            for _ in range(rng.integers(3, 25)):
                step = self.choose([self.unary] * 4 + [self.binary] * 5 + [self.reduce, self.view, self.matrix])
                self.values.append(step(self.pick()))
            self.fetches = [self.values[-1], self.pick(), self.pick()]
            if rng.random() < 0.7:
                loss = ops.sum(self.values[-1]) + ops.sum(self.pick() * 0.5)
                self.fetches += [loss, *opdef.gradients(loss, self.inputs)]
                if rng.random() < 0.2:
                    self.fetches += opdef.gradients(ops.sum(ops.tanh(self.fetches[-3])), self.inputs[:1])

    def choose(self, choices):
        return choices[self.rng.integers(len(choices))]

    def pick(self):
        return self.choose(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def shape(self):
        return [dim if self.rng.random() < 0.7 else 1 for dim in self.dims][self.rng.integers(len(self.dims) + 1) :]

    def array(self, shape):
        return np.array(self.rng.standard_normal(shape), self.dtype)

    def new_input(self, whole):
        array = self.array(self.dims if whole else self.shape())
        if self.has_non_finite and array.size > 3:
            array.flat[self.rng.integers(array.size, size=3)] = np.nan, np.inf, -np.inf
        layouts = [np.array, np.array, np.asfortranarray, lambda a: np.repeat(a, 2, axis=-1)[..., ::-2]]
        name = f"x{len(self.feed)}"
        self.feed[name] = self.choose(layouts)(array) if array.ndim else array
        return opdef.data(name, array.shape, self.dtype)

    def unary(self, x):
        return self.choose(UNARY)(x)

    def binary(self, x):
        def broadcasts(y):
            return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))

        fitting = [y for y in self.values if broadcasts(y) and x.meta.size * y.meta.size < 10**7]
        return self.choose(BINARY)(x, self.choose(fitting or [x]))

    def reduce(self, x):
        axes = self.choose([None, (-1,), (0,), tuple(range(1, x.ndim))]) if x.ndim else None
        function = self.choose([ops.sum, ops.mean, ops.mean, ops.max] if x.meta.size else [ops.sum])
        return ops.tanh(function(x, axes, keepdims=bool(self.rng.integers(2))) / 16)

    def view(self, x):
        if not x.ndim:
            return ops.broadcast_to(x, self.dims)
        views = [
            *(lambda: x[..., ::-1], lambda: x[::-1], lambda: x.T, lambda: x[..., :1], lambda: x[:, None]),
            lambda: ops.reshape(x, (x.shape[0], int(np.prod(x.shape[1:])))),
            lambda: ops.concat([x, x * 2], axis=-1)[..., ::2],
            lambda: ops.stack([x, -x], axis=-1)[..., 1],
        ]
        return self.choose(views)()

    def matrix(self, x):
        if x.ndim < 2 or x.shape[-1] > 40:
            return ops.softmax(x, axis=-1) if x.ndim else x
        gram = ops.tanh(x.mT @ x / (x.shape[-2] + 1))
        return self.choose([lambda: gram, lambda: x @ gram.mT / (x.shape[-1] + 1), lambda: ops.dot(x, x) / 16])()


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_optimising_changes_results_by_rounding_at_most(seed, code, request):
    if seed % 2:
        request.getfixturevalue("small_pieces")
    case = RandomProgram(seed)
    fed = {name: array.copy() for name, array in case.feed.items()}
    expected = opdef.Executor(optimize=False).run(case.program, case.feed, case.fetches)
    executor = opdef.Executor()
    with opdef.flags(num_threads=1 + seed % 3):
        # A plan's first run takes the checked path, and later ones the quick path.
        runs = [executor.run(case.program, case.feed, case.fetches) for _ in range(2)]
    tolerance = 5000 * np.finfo(case.dtype).eps
    for results in runs:
        for found, wanted in zip(results, expected, strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, strict=True)
    for name, array in fed.items():
        np.testing.assert_array_equal(case.feed[name], array)
