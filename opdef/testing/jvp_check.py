"""The forward derivative against the finite differences that the gradient check has taken."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from opdef.grad.forward import tangents
from opdef.graph.building import program_guard
from opdef.testing.comparison import in_double
from opdef.testing.gradient_checks import Backward, Slopes
from opdef.testing.report import Fault


def check_jvp(backward: Backward, each_alone: bool) -> bool:
    """As for the gradient, one step that agrees is enough."""
    complaints = []
    for attempt, slopes in enumerate(zip(*backward.slopes.values(), strict=False)):
        complaints.append(_complaint(backward, dict(zip(backward.slopes, slopes, strict=True)), each_alone, attempt))
        if complaints[-1] is None:
            return True
    if complaints:
        raise Fault(str(complaints[0]))
    return False


def _complaint(backward: Backward, slopes: Mapping[str, Slopes], each_alone: bool, attempt: int) -> str | None:
    """All inputs move together. A written rule may ask `op.needs`, so for that each also moves alone."""
    graph, sources = backward.graph, list(slopes)
    given = {
        label: graph.data(f"tangent {attempt} of {label}", one.direction.astype(backward.sources[label].dtype))
        for label, one in slopes.items()
    }
    for moving in [sources, *([label] for label in sources if each_alone and sources[1:])]:
        with program_guard(graph.program):
            inputs = [backward.sources[label] for label in moving]
            built = tangents(list(backward.targets.values()), inputs, [given[label] for label in moving])
        found = backward.values({label: x for label, x in zip(backward.targets, built, strict=True) if x is not None})
        taken = [slopes[label] for label in moving]
        for label in backward.targets:
            expected = np.asarray(sum(one.changes[label] for one in taken))
            tangent = in_double(found[label]) if label in found else np.zeros_like(expected)
            # Slopes are measured together, as a target may be constant but for its rounding.
            allowed = sum(
                s.tolerance * np.hypot.reduce([*map(np.linalg.norm, s.changes.values())]) + s.noise for s in taken
            )
            if (wrong := ~(abs(tangent - expected) <= allowed)).any():
                at = np.unravel_index(np.argmax(wrong), wrong.shape)
                return (
                    f"as {' and '.join(moving)} moves in a random direction, the tangent of {label} has "
                    f"{tangent[at]:.7g} at {list(map(int, at))}, but finite differences give {expected[at]:.7g}"
                )
    return None
