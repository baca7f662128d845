"""The forward derivative against the finite differences that the gradient check has taken."""

from __future__ import annotations

import numpy as np

from opdef.grad.forward import tangents
from opdef.graph.building import program_guard
from opdef.testing.comparison import in_double
from opdef.testing.gradient_checks import Backward
from opdef.testing.report import Fault


def check_jvp(backward: Backward, each_alone: bool) -> bool:
    """All inputs move together. A written rule may ask `op.needs`, so for that each also moves alone."""
    graph, sources = backward.graph, list(backward.slopes)
    given = {}
    for label, slopes in backward.slopes.items():
        given[label] = graph.data(f"the tangent of {label}", slopes.direction.astype(backward.sources[label].dtype))
    for moving in [sources, *([label] for label in sources if each_alone and sources[1:])] if sources else ():
        with program_guard(graph.program):
            inputs = [backward.sources[label] for label in moving]
            built = tangents(list(backward.targets.values()), inputs, [given[label] for label in moving])
        found = backward.values({label: x for label, x in zip(backward.targets, built, strict=True) if x is not None})
        taken = [backward.slopes[label] for label in moving]
        for label in backward.targets:
            expected = np.asarray(sum(slopes.changes[label] for slopes in taken))
            tangent = in_double(found[label]) if label in found else np.zeros_like(expected)
            # Slopes are measured together, as a target may be constant but for its rounding.
            allowed = sum(
                s.tolerance * np.hypot.reduce([*map(np.linalg.norm, s.changes.values())]) + s.noise for s in taken
            )
            if (wrong := ~(abs(tangent - expected) <= allowed)).any():
                at = np.unravel_index(np.argmax(wrong), wrong.shape)
                raise Fault(
                    f"as {' and '.join(moving)} moves in a random direction, the tangent of {label} has "
                    f"{tangent[at]:.7g} at {list(map(int, at))}, but finite differences give {expected[at]:.7g}"
                )
    return bool(sources)
