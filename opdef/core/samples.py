"""What an op tells the checker beyond its declaration: sample calls, and what is not arbitrary in its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.core.domains import Domain
from opdef.core.dtypes import BOOL, INTEGER, UNSIGNED, DType, as_dtype, is_complex
from opdef.core.op_maker import OpMaker, schema_of
from opdef.core.schema import OpSchema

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


@dataclass
class Hints:
    only_samples: bool = False
    invariants: Callable[..., Any] | None = None


_hints: WeakKeyDictionary[OpSchema, Hints] = WeakKeyDictionary()
F = TypeVar("F", bound=Callable[[Draw], Samples])
G = TypeVar("G", bound=Callable[..., Any])


def hints_of(schema: OpSchema) -> Hints:
    return _hints.setdefault(schema, Hints())


def samples(op: type[OpMaker], *, only: bool = False) -> Callable[[F], F]:
    """Register `def cases(draw)`, which yields calls for `check_op` to try beside its own.

    It is called once for each dtype of the op, with a `draw` that makes arrays of that dtype.

    Args:
        only: The checker makes no calls of its own, because random inputs would not be valid together.
    """
    schema = schema_of(op)

    def register(function: F) -> F:
        schema.samples, hints_of(schema).only_samples = function, only
        return function

    return register


def invariants(op: type[OpMaker]) -> Callable[[G], G]:
    """Register `def observe(Values, Vectors, **attrs)` for an op whose outputs are partly arbitrary.

    It uses ops to turn the outputs into a list of tensors that no choice of sign, phase, order or basis
    changes. `check_op` compares and differentiates those in place of the outputs.
    """
    hints = hints_of(schema_of(op))

    def register(function: G) -> G:
        hints.invariants = function
        return function

    return register
