"""What an op tells the checker beyond its declaration: sample calls, and what is not arbitrary in its outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.core.decorators import check_signature
from opdef.core.domains import Domain
from opdef.core.dtypes import BOOL, INTEGER, UNSIGNED, DType, as_dtype, is_complex
from opdef.core.errors import InvalidArgumentError
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.registry import qualified_name

Samples: TypeAlias = Iterator[dict[str, Any]]
"""Calls of an op, each as a dict of its inputs, by slot name, and its attrs."""


@dataclass(frozen=True)
class Draw:
    """Makes seeded arrays of the dtype under test: `draw(2, 3)`."""

    dtype: DType
    rng: np.random.Generator

    def __call__(self, *shape: int, domain: Domain | None = None, dtype: DTypeLike | None = None) -> NDArray[Any]:
        wanted = self.dtype if dtype is None else as_dtype(dtype)
        values: NDArray[Any] = self.rng.standard_normal(shape)
        if is_complex(wanted):
            values = values + 1j * self.rng.standard_normal(shape)
        if domain:
            values = domain.draw(np.asarray(values))
        if wanted in BOOL:
            values = values > 0
        elif wanted in INTEGER:
            values = np.round(2 * (abs(values) if wanted in UNSIGNED else values))
        return np.asarray(values).astype(wanted)


F = TypeVar("F", bound=Callable[[Draw], Iterable[Mapping[str, Any]]])
G = TypeVar("G", bound=Callable[..., Any])


def samples(op: OpReference, *, only: bool = False) -> Callable[[F], F]:
    """Register `def cases(draw)`, which yields calls for `check_op` to try beside its own.

    It is called once for each dtype of the op, with a `draw` that makes arrays of that dtype. An op may have
    several such functions.

    Args:
        only: The checker makes no calls of its own, because random inputs would not be valid together.
    """
    schema = schema_of(op)

    def register(function: F) -> F:
        if len(inspect.signature(function).parameters) != 1:
            raise InvalidArgumentError(f"{function.__name__} must take (draw)").at(schema.type, None)
        schema.samples[qualified_name(function)] = function, only
        return function

    return register


def invariants(op: OpReference) -> Callable[[G], G]:
    """Register `def observe(Values, Vectors, **attrs)` for an op whose outputs are partly arbitrary.

    It uses ops to turn the outputs into a list of tensors that no choice of sign, phase, order or basis
    changes. `check_op` compares and differentiates those in place of the outputs.
    """
    schema = schema_of(op)

    def register(function: G) -> G:
        check_signature(schema, function, "invariants function", [slot.python_name for slot in schema.outputs])
        schema.invariants = function
        return function

    return register
