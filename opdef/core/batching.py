"""What an op's batch rule works with."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from opdef.core.dims import DimLike
from opdef.core.meta import TensorMeta
from opdef.core.operand import Operand

if TYPE_CHECKING:
    from opdef.core.closed import Graph


class Mapped(NamedTuple):
    """A value under `vmap`. If it is batched, its first dim is the batch; if not, it is the same for every entry."""

    value: Operand
    is_batched: bool

    @property
    def meta(self) -> TensorMeta:
        """That of one entry."""
        return TensorMeta(self.value.shape[self.is_batched :], self.value.dtype)


class Batch(abc.ABC):
    """One level of `vmap`."""

    size: DimLike

    @abc.abstractmethod
    def full(self, x: Mapped, ndim: int = 0) -> Operand:
        """`x` with the batch as its first dim. Dims of size 1 follow that, until an entry has at least `ndim`."""

    @abc.abstractmethod
    def map(self, function: Callable[..., Any], *args: Mapped) -> list[Mapped]:
        """What `function`, which is written for one entry, returns for all of them."""

    @abc.abstractmethod
    def run(self, graph: Graph, operands: Sequence[Mapped]) -> list[Mapped]:
        """The same for a graph."""
