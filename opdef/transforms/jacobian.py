"""`opdef.jacobian` and `opdef.hessian`: one derivative, batched over a basis of the smaller side."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opdef import ops
from opdef.core import trees
from opdef.core.call import builder_of
from opdef.core.closed import as_output
from opdef.core.dims import DimLike, bounds
from opdef.core.dtypes import is_complex, is_differentiable
from opdef.core.errors import UnimplementedError
from opdef.core.operand import Operand
from opdef.core.tracing import Tracer
from opdef.transforms.batching import Batcher, moved, reshaped
from opdef.transforms.derivatives import Differentiated, differentiating, gradients_of, ones, tangents_of

_MOST_CONSTANT_VECTORS = 32


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """A function that returns the derivative of each result of `f` in each argument, of shape `result + argument`.

    The blocks nest as the results do, and inside that as the arguments do. For a real result of a complex argument
    they are d/dRe + i d/dIm.

    Args:
        argnums: The position of the argument to differentiate, or a tuple of them.
        has_aux: `f` returns `(result, anything)`, and the function `(jacobian, anything)`.
        holomorphic: Promises that `f` has a complex derivative, which a complex result of a complex argument needs.
    """
    return _jacobian("jacobian", f, argnums, has_aux, holomorphic)


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The `jacobian` of the `jacobian`, of shape `result + argument + argument`. It takes the same arguments."""
    return _jacobian("hessian", _jacobian("hessian", f, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _jacobian(
    transform: str, f: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, holomorphic: bool
) -> Callable[..., Any]:
    def compute(call: Differentiated) -> Any:
        results, structure, aux = call.run(call.inputs)
        _check_dtypes(call, results, holomorphic)
        rows = _blocks(results, call.inputs, holomorphic)
        blocks = trees.unflatten(structure, (trees.unflatten(call.structure, row) for row in rows))
        return (blocks, aux) if has_aux else blocks

    return differentiating(transform, f, argnums, has_aux, compute)


def _check_dtypes(call: Differentiated, results: Sequence[Operand], holomorphic: bool) -> None:
    for result in results:
        if not is_differentiable(result.dtype):
            raise call.refusal(f"f must return floating or complex values, not {result.meta}; see has_aux for others")
    complex_inputs, complex_results = ([is_complex(x.dtype) for x in side] for side in (call.inputs, results))
    if holomorphic and not all([*complex_inputs, *complex_results]):
        raise call.refusal("with holomorphic=True all arguments and results must be complex")
    if not holomorphic and any(complex_inputs) and any(complex_results):
        subject = "a complex result" if call.transform == "jacobian" else "the first derivative, which is complex,"
        raise call.refusal(
            f"{subject} has no single derivative in a complex argument, unless f is holomorphic. If it is, say "
            "holomorphic=True; if not, pass the real and imaginary parts as two arguments"
        )


def _blocks(results: Sequence[Operand], inputs: Sequence[Operand], holomorphic: bool) -> list[list[Operand]]:
    """For each result, the block of each input."""
    if not results or not inputs:
        return [[] for _ in results]
    columns, rows = _Basis(inputs, holomorphic), _Basis(results, holomorphic)
    # A symbolic size counts as large. At equal sizes the reverse pass is less to build.
    if bounds(columns.size)[1] < bounds(rows.size)[1]:
        # An op may have a gradient, but no forward derivative.
        with contextlib.suppress(UnimplementedError):
            found = columns.images(lambda seeds: tangents_of(results, inputs, seeds))
            return [
                [
                    reshaped(moved(part, 0, y.ndim) if columns.is_batched else part, (*y.shape, *x.shape))
                    for x, part in zip(inputs, parts, strict=True)
                ]
                for y, parts in zip(results, found, strict=True)
            ]
    found = rows.images(lambda seeds: gradients_of(list(zip(results, seeds, strict=True)), inputs))
    return [
        [
            reshaped(part.conj() if holomorphic else part, (*y.shape, *x.shape))
            for x, part in zip(inputs, parts, strict=True)
        ]
        for y, parts in zip(results, zip(*found, strict=True), strict=True)
    ]


class _Basis:
    """A unit vector for each number in some tensors, and for a complex one a second that is i times the first."""

    def __init__(self, side: Sequence[Operand], holomorphic: bool) -> None:
        self._side = side
        self._spans: list[list[tuple[DimLike, DimLike]]] = []
        """For each tensor, the positions of its real unit vectors, and of its imaginary ones."""
        self.size: DimLike = 0
        for x in side:
            edges = [self.size + at * x.meta.size for at in range(2 + (is_complex(x.dtype) and not holomorphic))]
            self._spans.append(list(itertools.pairwise(edges)))
            self.size = edges[-1]
        self.is_batched = self.size != 1 or len(side) > 1

    def images(self, linear: Callable[[list[Operand]], list[Operand]]) -> list[list[Operand]]:
        """For each result of `linear` and each tensor, a stack of that result with an entry for each number."""
        if not self.is_batched:
            return [[x] for x in linear([ones(self._side[0])])]
        tracer, batch = builder_of([]), Batcher(self.size)
        assert isinstance(tracer, Tracer)
        seeds = [tracer.input("seed", x.meta) for x in self._side]
        units = dict(zip(seeds, map(self._units, self._side, self._spans), strict=True))
        stacks = map(batch.full, batch.between(units, linear(seeds)))
        return [[self._part(stack, spans) for spans in self._spans] for stack in stacks]

    def _units(self, x: Operand, spans: list[tuple[DimLike, DimLike]]) -> Operand:
        # A small basis is a constant, which costs a run nothing.
        xp: Any = np if isinstance(self.size, int) and self.size <= _MOST_CONSTANT_VECTORS else ops
        parts = [(xp.arange(self.size)[:, None] == xp.arange(*span)).astype(x.dtype) for span in spans]
        units = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
        return as_output(x.builder, xp.reshape(units, (self.size, *x.shape)))

    def _part(self, stack: Operand, spans: list[tuple[DimLike, DimLike]]) -> Operand:
        parts = [stack if span == (0, self.size) else stack[slice(*span)] for span in spans]
        return ops.complex(*parts) if parts[1:] else parts[0]
