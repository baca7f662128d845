"""Scope: the current values of parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

from opdef.core.devices import HOST, Resident
from opdef.core.errors import InvalidArgumentError, NotFoundError, PreconditionNotMetError, suggestion
from opdef.core.literals import to_array
from opdef.core.locks import new_lock
from opdef.graph.variable import Variable

Snapshot: TypeAlias = Mapping[str, Resident]
"""A scope at one moment, whatever another thread commits later. A run is planned and computed from a single one."""


class Scope(MutableMapping[str, NDArray[Any]]):
    """Maps parameter names to read-only arrays. A parameter enters on the first run that uses it."""

    def __init__(self) -> None:
        self._values: dict[str, Resident] = {}
        self._updating = new_lock()
        """Held through a run that updates parameters, so that no thread's step is lost."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Scope, (), None, None, iter(self.items())

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            raise NotFoundError(f"the scope has no parameter {name!r}{suggestion(name, self._values)}")
        value: NDArray[Any] = self._values[name].on(HOST)
        return value

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        untyped = type(value) in (int, float, complex, list, tuple)
        dtype = self._values[name].meta.dtype if untyped and name in self._values else None
        self._values[name] = Resident(to_array(value, f"parameter {name!r}", dtype))

    def __delitem__(self, name: str) -> None:
        del self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Scope({', '.join(f'{name!r}: {value.meta}' for name, value in self._values.items())})"

    def _snapshot(self) -> Snapshot:
        return self._values.copy()

    def _commit(self, read: Mapping[str, Resident], updated: Mapping[str, Resident]) -> None:
        """Record a run that succeeded."""
        for name, value in read.items():
            self._values.setdefault(name, value)
        self._values.update(updated)


def read_parameter(parameter: Variable, snapshot: Snapshot) -> Resident:
    value = snapshot.get(parameter.name, parameter.stored)
    if value is None:
        raise PreconditionNotMetError(
            f"parameter {parameter.name!r} has no value, as its model was loaded without weights; "
            "put them beside the graph, or set it in Executor.scope"
        )
    if value.meta != parameter.meta:
        raise InvalidArgumentError(
            f"parameter {parameter.name!r} is {parameter.meta} in the program, but {value.meta} in the scope"
        )
    return value
