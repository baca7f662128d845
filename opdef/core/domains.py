"""Domains: which values an input accepts, for the docs and for drawing valid test inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Projection: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


@dataclass(frozen=True)
class Domain:
    """A set of valid values. It describes an input; nothing checks it when a program runs."""

    name: str
    draw: Projection
    """Turns standard normal float64 or complex128 values into a point well inside the domain."""
    tangent: Projection = np.asarray
    """Turns any direction into one along which a point stays in the domain."""


def _hermitian_part(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((x + x.mT.conj()) / 2)


def _positive_definite(x: NDArray[Any]) -> NDArray[Any]:
    size = x.shape[-1]
    return _hermitian_part(x @ x.mT.conj() / max(size, 1) + np.eye(size) / 2)


HERMITIAN = Domain("Hermitian", _hermitian_part, _hermitian_part)
POSITIVE_DEFINITE = Domain("Hermitian positive definite", _positive_definite, _hermitian_part)
POSITIVE = Domain("positive, or with a positive real part", lambda x: x - x.real + abs(x.real) + 0.5)
NONZERO = Domain("not zero", lambda x: x + np.copysign(0.5, x.real))
