"""Random sequences of views and writes, against a program that does the same without writing.

In the program each memory is a real vector. A view is an array of positions in it (complex positions
for complex elements), so reading and writing are products with matrices of zeros and ones.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opdef
from opdef import gradients, ops
from tests.helpers import random

SIZE = 3


@dataclass
class Memory:
    vector: opdef.Operand
    is_saved: bool = False
    """Whether the gradient of a square needs what it holds."""


@dataclass
class Pair:
    """An eager tensor, and the program's account of it."""

    tensor: opdef.Operand
    memory: Memory
    positions: np.ndarray

    @classmethod
    def fresh(cls, tensor, variable):
        size, flat = int(np.prod(tensor.shape)), ops.reshape(variable, [-1])
        positions = np.arange(size).reshape(tensor.shape)
        if tensor.dtype.kind == "c":
            return cls(tensor, Memory(ops.concat([flat.real, flat.imag])), positions + 1j * (positions + size))
        return cls(tensor, Memory(flat), positions)

    def selectors(self):
        parts = [self.positions.real, self.positions.imag][: 1 + np.iscomplexobj(self.positions)]
        return [np.eye(self.memory.vector.shape[0])[part.astype(int).ravel()] for part in parts]

    def read(self):
        parts = [selector @ self.memory.vector for selector in self.selectors()]
        return ops.reshape(ops.complex(*parts) if parts[1:] else parts[0], self.positions.shape)

    def write(self, variable):
        flat = ops.reshape(ops.broadcast_to(variable, self.positions.shape), [-1]).astype("complex128")
        for selector, part in zip(self.selectors(), (flat.real, flat.imag), strict=False):
            self.memory.vector = self.memory.vector * (1 - selector.sum(0)) + part @ selector

    def view(self, of_tensor, of_array=None):
        return Pair(of_tensor(self.tensor), self.memory, np.asarray((of_array or of_tensor)(self.positions)))


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_index(rng, shape):
    def entry(size):
        start = int(rng.integers(size))
        return pick(rng, [slice(None), slice(None, None, -1), slice(start, None), slice(start, None, -2), start])

    return tuple(entry(size) for size in shape)


def random_view(rng, pair):
    index = random_index(rng, pair.tensor.shape)
    options = [(lambda a: a[index],), (lambda a: a.T,), (lambda a: a[None],), (lambda a: a.real,)]
    if pair.tensor.dtype.kind == "c":
        options.append((lambda a: a.imag,))
    if pair.tensor.ndim > 1:
        options.append((ops.diagonal, np.diagonal))
    return pair.view(*pick(rng, options))


def random_write(place, source):
    """Writes as much of `source` as broadcasts to `place`."""
    source = source if place.tensor.dtype.kind == "c" else source.view(lambda a: a.real)
    wanted = ((1,) * source.tensor.ndim + place.tensor.shape)[place.tensor.ndim :]
    index = tuple(slice(want if have >= want else 1) for have, want in zip(source.tensor.shape, wanted, strict=True))
    source = source.view(lambda a: a[index])
    variable = source.read()[(0,) * max(source.tensor.ndim - place.tensor.ndim, 0)]
    place.tensor[...] = source.tensor
    place.write(variable)


@pytest.mark.parametrize("seed", range(40))
def test_gradients_match_the_out_of_place_program(seed):
    rng = np.random.default_rng(seed)
    start = 0.5 * random(rng, (SIZE, SIZE), pick(rng, ["float64", "complex128"]))
    blank = np.array(random(rng, (SIZE, SIZE), pick(rng, ["float64", "complex128"])), order=pick(rng, "CF"))
    leaf = opdef.to_tensor(start, requires_grad=True)
    with opdef.program_guard(opdef.Program()) as program:
        x, constant = opdef.data("x", start.shape, start.dtype), opdef.constant(blank)
    pairs = [Pair.fresh(leaf.copy(), x), Pair.fresh(opdef.to_tensor(blank), constant)]
    must_refuse = False
    for _ in range(14):
        pair, action = pick(rng, pairs), rng.random()
        if action < 0.35:
            pairs.append(random_view(rng, pair))
        elif action < 0.55:
            saves = rng.random() < 0.25
            operand = pair.tensor if saves else pair.tensor.copy()
            pair.memory.is_saved |= saves and operand.requires_grad
            pairs.append(Pair.fresh(operand * operand, pair.read() ** 2))
        else:
            random_write(random_view(rng, pair), pick(rng, pairs))
            must_refuse |= pair.memory.is_saved

    weights = [random(rng, pair.tensor.shape, pair.tensor.dtype) for pair in pairs]
    direction = random(rng, start.shape, start.dtype)

    def derivatives(values, source):
        loss = sum(ops.sum((value * value * weight).real) for value, weight in zip(values, weights, strict=True))
        (first,) = gradients(loss, source)
        return [loss, first, *gradients(first, source, direction)]

    if must_refuse:
        with pytest.raises(opdef.PreconditionNotMetError, match="multiply: its gradient needs"):
            derivatives([pair.tensor for pair in pairs], leaf)
        return
    expected = opdef.Executor(optimize=False).run(program, {"x": start}, derivatives([p.read() for p in pairs], x))
    for found, wanted in zip(derivatives([pair.tensor for pair in pairs], leaf), expected, strict=True):
        assert_allclose(found.numpy(), wanted, rtol=1e-10, atol=1e-12)
