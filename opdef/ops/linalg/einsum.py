"""Einstein summation, carried out by diagonals, sums and matrix products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opdef import (
    Attr,
    Draw,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    ops,
    samples,
)
from opdef.extend import (
    BOOL,
    Combine,
    Gradients,
    Labels,
    OperandLike,
    Samples,
    accumulator_dtype,
    axis_rule,
    common_dtype,
    plain_function,
)
from opdef.ops.linalg.subscripts import Equation, distinct, read_equation


class Einsum(OpMaker, type="einsum", promote=common_dtype, linear_in=["X"]):
    """Sums of products in NumPy's index notation. Half precision accumulates in float32.

    Operands are multiplied two at a time, in an order chosen once their sizes are known.
    """

    X = Input(variadic=True, arg="operands")
    Out = Output()
    subscripts: str = Attr(doc='Such as "ij,jk->ik", "...ii->...i" or, with the output left implicit, "ij,jk".')


@plain_function
def einsum(subscripts: str, /, *operands: OperandLike, optimize: bool | str = True) -> Operand:
    """Sums of products in NumPy's index notation: `ops.einsum("ij,jk->ik", a, b)`.

    Operands are multiplied two at a time, in an order chosen once their sizes are known. `optimize` is
    accepted as in NumPy, and changes nothing. Half precision accumulates in float32.
    """
    if not isinstance(subscripts, str):
        raise InvalidArgumentError(
            f'the first argument must be subscripts such as "ij,jk->ik", not {type(subscripts).__name__}'
        )
    result: Operand = Einsum.call(operands, subscripts)
    return result


@infer_shape(Einsum)
def infer_einsum(X: list[TensorMeta], *, subscripts: str) -> TensorMeta:
    equation = read_equation(subscripts, [x.shape for x in X])
    return TensorMeta(equation.shape_of(equation.output), X[0].dtype)


@axis_rule(Einsum)
def einsum_labels(X: list[TensorMeta], *, subscripts: str) -> Labels:
    inputs, output, _ = read_equation(subscripts, [x.shape for x in X])
    return Labels(
        X=[(..., *letters) for letters in inputs],
        Out=(..., *output),
        combine=Combine("sum"),
        batched={"subscripts": f"...{',...'.join(inputs)}->...{output}"},
        broadcasts=True,
    )


class Factor(NamedTuple):
    """An operand of known size, with a different letter for each dim."""

    value: Operand
    letters: str

    def summed_but_for(self, kept: str) -> Factor:
        axes = [axis for axis, letter in enumerate(self.letters) if letter not in kept]
        total = ops.sum(self.value, axes, self.value.dtype) if axes else self.value
        return Factor(total, _among(self.letters, kept))

    def arranged(self, letters: str, shape: Sequence[int]) -> Operand:
        """The dims in the order of `letters`, then reshaped."""
        order = [self.letters.index(letter) for letter in _among(letters, self.letters)]
        return _reshaped(self.value if order == sorted(order) else ops.transpose(self.value, order), shape)


@composite(Einsum)
def contract(X: list[Operand], *, subscripts: str) -> Operand:
    equation, dtype = read_equation(subscripts, [x.shape for x in X]), X[0].dtype
    working = np.dtype(float) if dtype in BOOL else accumulator_dtype(dtype)
    factors = [_as_factor(x.astype(working), letters) for x, letters in zip(X, equation.inputs, strict=True)]
    factors = [factor.summed_but_for(_needed(equation, factors, [index])) for index, factor in enumerate(factors)]
    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=lambda pair: _cost(equation, factors, pair))
        product = _multiply(equation, factors[pair[0]], factors[pair[1]], _needed(equation, factors, pair))
        factors = [product, *(factor for index, factor in enumerate(factors) if index not in pair)]
    return factors[0].arranged(equation.output, equation.shape_of(equation.output)).astype(dtype)


def _among(letters: str, kept: str) -> str:
    return "".join(letter for letter in letters if letter in kept)


def _without(letters: str, dropped: str) -> str:
    return "".join(letter for letter in letters if letter not in dropped)


def _count(equation: Equation, letters: str) -> Any:
    return math.prod(equation.shape_of(letters))


def _reshaped(value: Operand, shape: Sequence[int]) -> Operand:
    return value if value.shape == tuple(shape) else ops.reshape(value, shape)


def _as_factor(value: Operand, letters: str) -> Factor:
    """A repeated letter becomes a diagonal. Dims of size 1 are dropped, which is how they broadcast."""
    for letter in distinct(letters):
        while letters.count(letter) > 1:
            first, last = letters.index(letter), letters.rindex(letter)
            value = ops.diagonal(value, 0, first, last)
            letters = letters[:first] + letters[first + 1 : last] + letters[last + 1 :] + letter
    sizes = {letter: size for letter, size in zip(letters, value.shape, strict=True) if size != 1}
    return Factor(_reshaped(value, list(sizes.values())), "".join(sizes))


def _needed(equation: Equation, factors: Sequence[Factor], used: Sequence[int]) -> str:
    """The letters that must outlive the factors at `used`."""
    return equation.output + "".join(factor.letters for index, factor in enumerate(factors) if index not in used)


_SIZE_IF_OPEN = 1000
"""A dim that a plan leaves open is likely to be a batch."""


def _cost(equation: Equation, factors: Sequence[Factor], pair: Sequence[int]) -> tuple[int, int]:
    """Greedily: first by how much the product adds to the memory held, then by its multiplications."""
    left, right = (factors[index].letters for index in pair)
    both = distinct(left + right)
    product = _among(both, _needed(equation, factors, pair))
    made, first, second, products = (
        math.prod(size if isinstance(size, int) else _SIZE_IF_OPEN for size in equation.shape_of(letters))
        for letters in (product, left, right, both)
    )
    return made - first - second, products


def _multiply(equation: Equation, left: Factor, right: Factor, kept: str) -> Factor:
    shared = _among(left.letters, right.letters)
    batch, inner = _among(shared, kept), _without(shared, kept)
    rows, columns = _without(left.letters, shared), _without(right.letters, shared)
    outer = equation.shape_of(batch)
    m, k, n = (_count(equation, letters) for letters in (rows, inner, columns))
    a = left.arranged(batch + rows + inner, [*outer, m, k])
    b = right.arranged(batch + inner + columns, [*outer, k, n])
    letters = batch + rows + columns
    return Factor(_reshaped(a @ b if inner else a * b, equation.shape_of(letters)), letters)


class EinsumGradOpMaker(GradOpMaker, op=Einsum):
    def apply(self, op: ForwardOp) -> Gradients:
        equation = read_equation(op.subscripts, [x.shape for x in op.X])
        conjugates = [x.conj() for x in op.X]
        gradients = []
        for index, letters in enumerate(equation.inputs):
            terms = [equation.output, *equation.inputs[:index], *equation.inputs[index + 1 :]]
            others = [op.grad("Out"), *conjugates[:index], *conjugates[index + 1 :]]
            reached = _among(distinct(letters), "".join(terms))
            partial = einsum(f"{','.join(terms)}->{reached}", *others)
            gradients.append(_spread(equation, partial, reached, letters, op.X[index]))
        return {"X": gradients}


def _spread(equation: Equation, partial: Operand, reached: str, letters: str, operand: Operand) -> Operand:
    """Repeats a gradient along the dims that were summed away, and puts it on the diagonals that were read."""
    firsts = [letters.index(letter) for letter in letters]
    present = [axis == first and letters[axis] in reached for axis, first in enumerate(firsts)]
    if not all(present):
        partial = partial[tuple(slice(None) if is_present else None for is_present in present)]
    shape = tuple(equation.sizes[letters[axis]] if axis == first else 1 for axis, first in enumerate(firsts))
    spread = partial if partial.shape == shape else ops.broadcast_to(partial, shape)
    for axis, first in enumerate(firsts):
        if axis != first:
            diagonal = ops.eye(operand.shape[first], operand.shape[axis], dtype=bool)
            plane = tuple(slice(None) if other in (first, axis) else None for other in range(len(letters)))
            spread = ops.where(diagonal[plane], spread, 0)
    return spread


@samples(Einsum)
def einsum_samples(draw: Draw) -> Samples:
    yield {"X": [draw(2, 3), draw(3, 4)], "subscripts": "ij,jk->ik"}
    yield {"X": [draw(2, 3, 3)], "subscripts": "...ii"}
    yield {"X": [draw(2, 1, 3), draw(3, 2, 3), draw(4, 2)], "subscripts": "...i,iji,...j->j..."}
