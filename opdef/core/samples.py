"""Samples: calls of an op that its declaration alone would not lead the checker to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from opdef.core.domains import Domain
from opdef.core.dtypes import BOOL, INTEGER, UNSIGNED, DType, as_dtype, is_complex
from opdef.core.op_maker import OpMaker, schema_of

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


F = TypeVar("F", bound=Callable[[Draw], Samples])


def samples(op: type[OpMaker]) -> Callable[[F], F]:
    """Register `def cases(draw)`, which yields calls for `check_op` to try beside its own."""

    def register(function: F) -> F:
        schema_of(op).samples = function
        return function

    return register
