"""Puts a file's operators in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opdef.files.json_format.nodes import CheckedNode
from opdef.files.json_format.report import Report


def in_running_order(
    nodes: Sequence[CheckedNode], writers: Mapping[str, CheckedNode], report: Report
) -> Iterator[CheckedNode]:
    """The file's order, except that a node follows those it reads from. A knot of cycles is reported once."""
    done: set[CheckedNode] = set()
    for start in nodes:
        if start in done:
            continue
        # The nodes on the way down, each with the variable that led to it and the inputs still to visit.
        path = [(start, "", iter(start.read_names))]
        depths = {start: 0}
        # The first and last depth of each stretch of the path that lies on cycles reported already.
        knots: list[tuple[int, int]] = []
        while path:
            node, _, unvisited = path[-1]
            name = next(unvisited, None)
            if name is None:
                path.pop()
                if knots and knots[-1][1] == len(path):
                    first, last = knots.pop()
                    knots += [(first, last - 1)] if first < last else []
                done.add(node)
                yield node
            elif (writer := writers.get(name)) is None or writer in done:
                continue
            elif writer not in depths:
                depths[writer] = len(path)
                path.append((writer, name, iter(writer.read_names)))
            else:
                first = depths[writer]
                if not knots or knots[-1][1] < first:
                    names = [repr(name), *(repr(step[1]) for step in path[first + 1 : first + 8])]
                    shown = [*(names if len(names) < 8 else [*names[:6], "..."]), repr(name)]
                    report.add(writer.place, f"there is a cycle: {' needs '.join(shown)}")
                while knots and knots[-1][1] >= first:
                    first = min(first, knots.pop()[0])
                knots.append((first, len(path) - 1))
