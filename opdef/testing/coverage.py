"""What the gradient checks were offered but never compared, which must not count as passing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opdef.core.devices import Device
from opdef.core.dtypes import is_complex
from opdef.testing.attr_values import left_out
from opdef.testing.calls import sources_of
from opdef.testing.gradient_checks import has_gradient
from opdef.testing.selection import ADD_SAMPLES
from opdef.testing.trial import Trial

GRADIENT_CHECKS = {1: "gradient", 2: "second gradient"}
_NOT_FINITE = f"no call had finite outputs on both sides of its inputs; declare a domain, or {ADD_SAMPLES}"


def gradient_gaps(trials: Sequence[Trial], device: Device, highest_order: int) -> Iterator[str]:
    offered = [trial for trial in trials if trial.case.thorough and has_gradient(trial.graph)]
    for order in range(1, highest_order + 1):
        check = GRADIENT_CHECKS[order]
        if missing := _inputs_left_out(offered, device, order):
            reason = next((t.unimplemented[check] for t in offered if check in t.unimplemented), _NOT_FINITE)
            way_out = ". To do without it, check with order=1" if order > 1 else ""
            yield f"the {check} for {', '.join(missing)} was never compared: {reason}{way_out}"
            return
    # An op may say that it has no gradient for some value of an attr.
    offered = [t for t in offered if highest_order and not t.call.is_empty and "gradient" not in t.unimplemented]
    for name, attr in offered[0].schema.attrs.items() if offered else ():
        compared = [trial.call.attrs[name] for trial in offered if trial.compared[device, 1]]
        if values := left_out(attr, [trial.call.attrs[name] for trial in offered], compared):
            yield f"the gradient with {name} as {values} was never compared: {_NOT_FINITE}"


def _inputs_left_out(trials: Sequence[Trial], device: Device, order: int) -> list[str]:
    """Each input needs its gradient compared, real and complex, on more than one number if it takes more."""
    largest: dict[str, int] = {}
    compared = set()
    for trial in trials:
        for label, source in sources_of(trial.schema, trial.graph.inputs).items():
            key = f"{'complex' if is_complex(source.dtype) else 'real'} {label.partition('[')[0]}"
            size = min(source.meta.size, 2)
            largest[key] = max(largest.get(key, 0), size)
            if label in trial.compared[device, order]:
                compared.add((key, size))
    return [key for key, size in largest.items() if (key, size) not in compared]
