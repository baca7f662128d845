"""Puts a file's operators in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opdef.graph.json_format.nodes import CheckedNode
from opdef.graph.json_format.report import Report


def in_running_order(
    nodes: Sequence[CheckedNode], writers: Mapping[str, CheckedNode], report: Report
) -> Iterator[CheckedNode]:
    """The file's order, except that a node follows those it reads from. A knot of cycles is reported once."""
    done: set[CheckedNode] = set()
    in_cycle: set[CheckedNode] = set()
    for start in nodes:
        # The nodes on the way down, each with the variable that led to it and the inputs still to visit.
        path = {} if start in done else {start: ("", iter(start.read_names))}
        while path:
            node = next(reversed(path))
            name = next(path[node][1], None)
            if name is None:
                path.popitem()
                done.add(node)
                yield node
            elif (writer := writers.get(name)) is None or writer in done:
                continue
            elif writer not in path:
                path[writer] = (name, iter(writer.read_names))
            elif writer not in in_cycle:
                cycle = list(path)[list(path).index(writer) :]
                if in_cycle.isdisjoint(cycle):
                    names = [name, *(path[member][0] for member in cycle[1:]), name]
                    shown = list(map(repr, names)) if len(names) <= 8 else [*map(repr, names[:6]), "...", repr(name)]
                    report.add(writer.place, f"there is a cycle: {' needs '.join(shown)}")
                in_cycle.update(cycle)
