"""Gradients against finite differences, along random directions and with random output gradients."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opdef.core.domains import NONZERO, Domain
from opdef.core.dtypes import DType, epsilon, is_complex
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import is_concrete
from opdef.core.operand import Operand
from opdef.grad.gradients import gradients
from opdef.graph.building import program_guard
from opdef.testing.calls import Call, CallProgram, Values, differentiable, labelled, observed, sources_of
from opdef.testing.comparison import coarsest, in_double, magnitude, require_equal
from opdef.testing.report import Fault

Operands = Mapping[str, Operand]


class Accuracy(NamedTuple):
    steps: tuple[float, ...]
    """Relative to the input. One that agrees is enough: another may cross a kink or leave the domain."""
    tolerance: float


class Slopes(NamedTuple):
    direction: Values
    changes: dict[str, Values]
    """The slope of each target along it."""
    tolerance: float
    noise: float


# By the size in bytes of the coarsest dtype involved.
_ACCURACY = {
    8: Accuracy((1e-6, 1e-8, 1e-4), 1e-5),
    4: Accuracy((4e-3, 1e-3, 2e-2), 1e-3),
    2: Accuracy((0.1, 0.03), 0.05),
}


def output_gradient(call: Call, label: str, shape: tuple[int, ...], dtype: DType) -> Values:
    """Random, and exact in every precision, so that all versions of a call get the same one."""
    wide = np.dtype(np.complex128 if is_complex(dtype) else np.float64)
    return np.asarray(np.round(call.draw(wide, label)(*shape, domain=NONZERO) * 16) / 16).astype(dtype)


class Backward:
    """The gradients of some values of a graph. Each can be the target of a further `Backward`."""

    def __init__(
        self, graph: CallProgram, targets: Operands | None = None, sources: Operands | None = None, order: int = 1
    ) -> None:
        with program_guard(graph.program):
            self.targets = differentiable(observed(graph.call, graph.outputs)) if targets is None else targets
        self.sources = sources_of(graph.call.schema, graph.inputs) if sources is None else sources
        self.graph = graph
        self.slopes: dict[str, Iterator[Slopes]] = {}
        """For each source, the finite differences that its gradient agreed with, and then those of further steps."""
        self._built: dict[tuple[str | None, ...], dict[str, Operand]] = {}
        self._computed: dict[Operand, Values] = {}
        is_sized = all(is_concrete(target.shape) for target in self.targets.values())
        shaped: Iterable[Any] = self.targets.values() if is_sized else graph.run(self.targets.values())
        self.seeds: dict[str, Operand] = {}
        for label, target in zip(self.targets, shaped, strict=True):
            name = f"the {'second ' * (order > 1)}gradient arriving on {label}"
            self.seeds[label] = graph.data(name, output_gradient(graph.call, label, target.shape, target.dtype))

    def of(self, targets: list[str], sources: list[str] | None = None) -> dict[str, Operand]:
        names = list(self.sources) if sources is None else sources
        key = (*targets, None, *names)
        if key not in self._built:
            found = gradients(
                [self.targets[label] for label in targets],
                [self.sources[label] for label in names],
                [self.seeds[label] for label in targets],
            )
            self._built[key] = {f"{label}@GRAD": gradient for label, gradient in zip(names, found, strict=True)}
        return self._built[key]

    def whole(self) -> dict[str, Operand]:
        """With all targets used."""
        return self.of(list(self.targets)) if self.targets and self.sources else {}

    def compute(self, operands: Iterable[Operand]) -> None:
        """Run the reference kernels once for all of these, which `values` then looks up."""
        missing = [value for value in dict.fromkeys(operands) if value not in self._computed]
        self._computed.update(zip(missing, self.graph.run(missing), strict=True))

    def values(self, found: Operands) -> dict[str, Values]:
        self.compute(found.values())
        return {label: self._computed[value] for label, value in found.items()}

    @functools.cached_property
    def next_order(self) -> Backward:
        """The gradient is a function of the inputs and of the gradients that arrive."""
        arriving = {seed.name: seed for seed in self.seeds.values()}
        return Backward(self.graph, self.whole(), {**self.sources, **arriving}, order=2)


def has_gradient(graph: CallProgram) -> bool:
    schema = graph.call.schema
    targets = differentiable(labelled(schema.outputs, graph.outputs))
    return schema.traits.differentiable and bool(targets) and bool(sources_of(schema, graph.inputs))


def against_finite_differences(backward: Backward, floor: float = 0) -> set[str]:
    """Compare the gradient of each output alone, and of all together. Returns the inputs that were compared.

    `floor` is the size of the values whose rounding the targets carry, if that is more than their own.
    """
    graph = backward.graph
    point = backward.values(backward.targets)
    if not point or not all(np.isfinite(array).all() for array in point.values()):
        return set()
    slopes = _slopes(backward)
    inputs = magnitude(graph.call.arrays.values())
    precision = coarsest(value.dtype for value in (*backward.targets.values(), *backward.sources.values()))
    level = max(magnitude(point.values()), floor)
    # Outputs that cancel to nothing consist of the rounding of the inputs.
    noise = 16 * epsilon(precision) * (level if level > 1e3 * epsilon(precision) * inputs else inputs)
    accuracy = _ACCURACY[precision.itemsize]
    for source in backward.sources:
        complaints: list[str | None] = []
        differences = _differences(backward, source, accuracy.steps)
        for direction, changes, step in differences:
            found = (
                _disagreement(
                    backward,
                    used,
                    source,
                    slope[f"{source}@GRAD"],
                    direction,
                    changes,
                    accuracy.tolerance,
                    noise / step,
                )
                for used, slope in slopes.items()
            )
            complaints.append(next(filter(None, found), None))
            if complaints[-1] is None:
                taken = itertools.chain([(direction, changes, step)], differences)
                backward.slopes[source] = (Slopes(*one[:2], accuracy.tolerance, noise / one[2]) for one in taken)
                break
        if complaints and complaints[-1]:
            raise Fault(str(complaints[0]))
    return set(backward.slopes)


def _slopes(backward: Backward) -> dict[tuple[str, ...], dict[str, Values]]:
    """The gradients of each target with the others unused, then of all. A target that has none is dropped."""
    built: dict[tuple[str, ...], dict[str, Operand]] = {}
    for label in backward.targets:
        try:
            built[label,] = backward.of([label])
        except UnimplementedError as error:
            refusal = error
    together = tuple(label for (label,) in built)
    if not together:
        raise refusal
    backward.targets = {label: backward.targets[label] for label in together}
    if len(together) > 1:
        built[together] = backward.of(list(together))
    backward.compute(gradient for found in built.values() for gradient in found.values())
    return {used: backward.values(found) for used, found in built.items()}


def _differences(
    backward: Backward, source: str, steps: tuple[float, ...]
) -> Iterator[tuple[Values, dict[str, Values], float]]:
    """For each step that stays where the op is finite: the direction, each target's slope along it, the step."""
    call, centre = backward.graph.call, backward.graph.feed[source]
    wide = in_double(centre)
    domains: Mapping[str, Domain | None] = labelled(
        call.schema.inputs,
        tuple((slot.domain,) * len(x) for slot, x in zip(call.schema.inputs, call.inputs, strict=True)),
    )
    direction = call.draw(wide.dtype, f"direction of {source}")(*centre.shape)
    if domain := domains.get(source):
        direction = domain.tangent(direction)
    for relative in steps if centre.size else ():
        step = relative * (magnitude([centre]) or 1)
        ends = [np.asarray(wide + sign * step * direction).astype(centre.dtype) for sign in (1, -1)]
        with contextlib.suppress(InvalidArgumentError):
            ahead, behind = (backward.graph.run(backward.targets.values(), {source: end}) for end in ends)
            # A size that depends on values may jump, as when a step parts two equal elements.
            shapes = (
                [x.shape for x in arrays] for arrays in (ahead, behind, backward.values(backward.targets).values())
            )
            if len(set(map(tuple, shapes))) > 1:
                continue
            slopes = [(in_double(a) - in_double(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
            if all(np.isfinite(slope).all() for slope in slopes):
                taken = (in_double(ends[0]) - in_double(ends[1])) / (2 * step)
                yield taken, dict(zip(backward.targets, slopes, strict=True)), step


def _disagreement(
    backward: Backward,
    used: tuple[str, ...],
    source: str,
    gradient: Values,
    direction: Values,
    changes: Mapping[str, Values],
    tolerance: float,
    noise: float,
) -> str | None:
    seeds = np.concatenate([in_double(backward.graph.feed[backward.seeds[label].name]).ravel() for label in used])
    terms = seeds.conj() * np.concatenate([changes[label].ravel() for label in used])
    expected, found = terms.real.sum(), np.vdot(in_double(gradient), direction).real
    # The terms' norm is the slope's usual size: the slope itself may be small by chance.
    if abs(found - expected) <= tolerance * np.linalg.norm(terms) + noise * np.linalg.norm(seeds):
        return None
    return (
        f"the gradient of {' and '.join(used)} with respect to {source} gives the slope {found:.7g} along a random "
        f"direction, but finite differences give {expected:.7g}"
    )


def check_each_input_alone(backward: Backward) -> None:
    """A rule may ask `op.needs`, and must then give each input what it gives it beside the others."""
    if len(backward.sources) > 1:
        alone = {k: v for source in backward.sources for k, v in backward.of(list(backward.targets), [source]).items()}
        claim = "a gradient changes when it is the only one asked for"
        require_equal(backward.graph.call, backward.values(alone), backward.values(backward.whole()), claim)
