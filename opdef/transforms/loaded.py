"""A Program as a Python function of its feeds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opdef.core.call import builder_of
from opdef.core.closed import Graph
from opdef.core.devices import HOST
from opdef.core.dtypes import kind_rank
from opdef.core.errors import InvalidArgumentError, NotFoundError, PreconditionNotMetError, suggestion
from opdef.core.literals import to_array
from opdef.core.node import updates_behind
from opdef.core.operand import Operand
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.feeds import check_cast


def as_python_function(program: Program) -> Callable[..., Any]:
    """It returns the program's one fetch, or a tuple of them. Parameters keep the values that the program holds."""
    fetches = [program.var(name) for name in program.fetch_names]
    if not fetches:
        raise InvalidArgumentError("the program has nothing to compute: set its fetch_names")
    for parameter in updates_behind(fetches):
        raise InvalidArgumentError(f"the program updates parameter {parameter.name!r}; run it with an Executor")
    leaves = [value for value in program.global_block().vars.values() if value.kind in ("data", "parameter")]
    everything = Graph.between(leaves, fetches)
    # Data that is not read may still give a dim its size.
    needed = [
        value
        for value, is_used in zip(leaves, everything.used_inputs, strict=True)
        if is_used or any(value is source for source in fetches[0].builder.dim_sources.values())
    ]
    graph = Graph.between(needed, fetches)

    def loaded_program(*args: Any, **feeds: Any) -> Any:
        if args:
            raise InvalidArgumentError(f"a program takes its feeds by name: {', '.join(program.feed_names)}")
        for name in feeds.keys() - program.feed_names:
            raise NotFoundError(f"the program has no feed {name!r}{suggestion(name, program.feed_names)}")
        if missing := [repr(value.name) for value in needed if value.kind == "data" and value.name not in feeds]:
            raise NotFoundError(f"the fetches need a feed for {', '.join(missing)}")
        results = graph(*(_operand(value, feeds.get(value.name)) for value in needed))
        return results[0] if len(results) == 1 else tuple(results)

    return loaded_program


def _operand(variable: Variable, given: Any) -> Operand:
    builder = builder_of([])
    if variable.kind == "parameter":
        if variable.stored is None:
            raise PreconditionNotMetError(f"parameter {variable.name!r} has no value, as it was loaded without weights")
        return builder.constant(variable.stored.on(HOST))
    if not isinstance(given, Operand):
        return builder.constant(to_array(given, f"feed {variable.name!r}", variable.dtype))
    if not (given.is_weak and kind_rank(given.dtype) <= kind_rank(variable.dtype)):
        check_cast(given.dtype, variable)
    return given.astype(variable.dtype)
