"""The checks, one method each, as they apply to one call."""

from __future__ import annotations

import functools
import gc
import itertools
import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from opdef.core.devices import HOST, Device
from opdef.core.dims import is_symbol
from opdef.core.dtypes import is_differentiable
from opdef.core.errors import InvalidArgumentError
from opdef.core.labels import is_elementwise
from opdef.core.meta import TensorMeta, substitute_shape, unify_shapes
from opdef.core.patterns import Bindings
from opdef.core.slots import Input, Slots
from opdef.eager.tensor import to_tensor
from opdef.files.programs import load, save
from opdef.grad.gradients import gradients
from opdef.grad.transposed import has_forward_rule
from opdef.runtime.executor import Executor
from opdef.testing import dim_checks, format_checks, gradient_checks, kernel_checks, trait_checks
from opdef.testing.calls import (
    Call,
    CallProgram,
    Values,
    differentiable,
    is_batched,
    labelled,
    map_slots,
    meta_of,
    observed,
    sources_of,
)
from opdef.testing.comparison import difference, in_double, magnitude, require_equal, require_same_outputs
from opdef.testing.gradient_checks import Backward, has_gradient, output_gradient
from opdef.testing.jvp_check import check_jvp
from opdef.testing.numpy_check import check_numpy
from opdef.testing.report import Fault
from opdef.testing.selection import Case
from opdef.testing.vmap_check import check_vmap

_MOST_BATCH_ENTRIES = 6


class Trial:
    """Each check raises a Fault, or returns whether it found anything to check."""

    def __init__(self, case: Case, order: int) -> None:
        self.case = case
        self.call = case.call
        self.schema = case.call.schema
        self.order = order
        self.compared: defaultdict[tuple[Device, int], set[str]] = defaultdict(set)
        """For each device and order, the inputs whose gradient was compared."""
        self.unimplemented: dict[str, str] = {}
        """By check, the op's words for why it cannot serve this call."""
        self._kernel_results: dict[str, Slots[Values]] = {}

    def checks(self, device: Device, quick: bool) -> Iterator[tuple[str, Callable[[], bool]]]:
        """By name, those that the case gets after `kernels` and `agreement`."""
        on_host, thorough = device is HOST, self.case.thorough
        # These fail for an op, an attr or a dtype, and hardly ever for one shape alone.
        costly = thorough and not (quick and self.case.variant)
        if not self.is_pure:
            # Two runs need not agree, so nothing that compares values can be checked.
            if self.order and thorough and has_gradient(self.graph):
                yield "gradient runs", lambda: bool(self._gradients)
            return
        yield "layout", functools.partial(self.layout, device)
        if self.case.large:
            # A gradient may take a tuned kernel's arbitrary choices for those of another kernel or the composite.
            if self.order and not quick and has_gradient(self.graph):
                yield "gradient", lambda: self._optimised_gradient(self._backward, device, 1)
            return
        if thorough:
            yield "batch independence", functools.partial(self.batch_independence, device)
        if self.order >= 1 and has_gradient(self.graph) and (on_host or costly or not thorough):
            yield "gradient", functools.partial(self.gradient, device, costly)
            if self.order >= 2 and costly:
                yield "second gradient", functools.partial(self.second_gradient, device)
            # Where it is derived, the other shapes would only test the built-in ops again.
            if on_host and (costly or (thorough and has_forward_rule(self.schema))):
                yield "jvp", lambda: check_jvp(self._exact_backward, has_forward_rule(self.schema))
            if thorough and on_host:
                yield "of_square", lambda: trait_checks.check_of_square(self.call)
            if costly and on_host:
                yield "spectrum", lambda: trait_checks.check_spectrum(self.call)
        if thorough and on_host:
            yield "moves", lambda: trait_checks.check_moves(self.graph)
            yield "labels", lambda: dim_checks.check_labels(self.graph, self.expected)
            yield "linear_in", self.linearity
            yield "symbolic shapes", self.symbolic_shapes
        if on_host and (costly or (thorough and not is_elementwise(self.schema))):
            yield "vmap", lambda: check_vmap(self.graph, self.expected)
        if costly and on_host:
            yield "save and load", self.save_and_load
            yield "eager", self.eager
        for function in self.schema.numpy if thorough and on_host else ():
            yield "numpy", functools.partial(check_numpy, self.call, function, self.expected)
        for name in self.schema.writers if thorough and on_host else ():
            yield f"{name} format", functools.partial(format_checks.check_format, self.call, name)

    def let_go(self) -> None:
        """Free its plans and gradients after its last check, which is quick while they are in the CPU's cache."""
        for name in "_backward", "_exact_backward", "_widened":
            vars(self).pop(name, None)
        if self.case.graph:
            self.case.graph.executors.clear()
        gc.collect(0)

    @property
    def is_pure(self) -> bool:
        return self.graph.program.ops[0].is_pure

    @property
    def graph(self) -> CallProgram:
        assert self.case.graph
        return self.case.graph

    @property
    def expected(self) -> Slots[Values]:
        assert not isinstance(self.case.outcome, Exception)
        return self.case.outcome

    def kernels(self, place: Device) -> bool:
        """Shapes, dtypes, inputs and aliasing. The other checks mean nothing until these pass."""
        outcome = self.case.outcome
        if self.case.graph is None:
            raise Fault(f"InferShape failed with {type(outcome).__name__}: {outcome}", "shape")
        self._check_output_patterns()
        self._kernel_results.clear()
        for device in [HOST, place] if isinstance(outcome, Exception) else [place]:
            for kernel in kernel_checks.kernels_for(self.graph, device):
                label = f"kernel {kernel.name} ({kernel.backend}, {kernel.layout})"
                self._kernel_results[label] = kernel_checks.run_kernel(self.graph, kernel, device)
        if isinstance(outcome, Exception):
            # A run hands kernels read-only arrays, which also stops a write that changes nothing.
            raise Fault(str(outcome), "inputs unchanged") if "read-only" in str(outcome) else outcome
        return True

    def agreement(self, device: Device) -> bool:
        place, results = device.name, dict(self._kernel_results)
        if not self.is_pure:
            self.graph.results(place=place, optimize=True)
            return False
        if not self.case.large:
            label = "the optimised run" + ", with the op's rewrites," * bool(self.schema.rewrites)
            results[label] = self.graph.results(place=place, optimize=True)
        if self.schema.composite and self.schema.kernels:
            results["the composite"] = kernel_checks.composite_results(self.call, place)
        if len(self.schema.outputs) > 1 and self.case.thorough and self.is_repeatable:
            # A kernel may ask `ctx.wants`.
            alone = tuple(self.graph.run_slots((group,), place=place)[0] for group in self.graph.outputs)
            results["a run that fetches one output"] = alone
            if self.schema.rewrites and not self.schema.invariants:
                # A rewrite may ask `op.is_used`.
                runs = (self.graph.run_slots((group,), place=place, optimize=True) for group in self.graph.outputs)
                results["a rewritten run that fetches one output"] = tuple(found[0] for found in runs)
        for label, found in results.items():
            require_same_outputs(self.call, found, self.expected, f"{label} disagrees with the reference on cpu")
        if device is HOST and self._widened:
            # Only values that are rounded can be compared: whole numbers may rightly jump.
            pairs = zip(self.expected, self._widened[1], strict=True)
            rounded = tuple(
                tuple(b.astype(a.dtype) if is_differentiable(a.dtype) else a for a, b in zip(*pair, strict=True))
                for pair in pairs
            )
            require_same_outputs(self.call, self.expected, rounded, "the result is not that of double precision")
        return True

    def layout(self, device: Device) -> bool:
        return self.call.size > 1 and kernel_checks.check_layouts(self.graph, device, self.expected)

    def batch_independence(self, device: Device) -> bool:
        batch = self.call.batch_shape()
        count = math.prod(batch)
        if count < 2 or not any(map(is_batched, self.schema.outputs)):
            return False
        for entry in sorted({*range(min(count, _MOST_BATCH_ENTRIES) - 1), count - 1}):
            part = self.call.take(np.full((1,) * len(batch), entry))
            if entry == 0:
                graph = CallProgram(part)
            found = graph.results(changed={name: part.arrays[name] for name in graph.feed}, place=device.name)
            index = np.unravel_index(entry, batch)
            picked = tuple(slice(at, at + 1) for at in index)
            expected = tuple(
                tuple(array[picked] for array in whole) if is_batched(slot) else alone
                for slot, whole, alone in zip(self.schema.outputs, self.expected, found, strict=True)
            )
            claim = f'batch entry {[int(at) for at in index]} changes when it runs alone, which "..." rules out'
            require_same_outputs(part, found, expected, claim)
        return True

    def linearity(self) -> bool:
        """The builder does not run an op whose `linear_in` inputs are known zeros."""
        for group in self.schema.linear_groups:
            slots = [self.schema.inputs[index] for index in group]
            zeroed = self.call.mapped(lambda slot, x, slots=slots: np.zeros_like(x) if slot in slots else x)  # type: ignore[misc]
            try:
                found = labelled(self.schema.outputs, CallProgram(zeroed).results())
            except InvalidArgumentError:
                continue
            zeros = {label: np.where(np.isfinite(array), np.zeros_like(array), array) for label, array in found.items()}
            require_equal(zeroed, found, zeros, f"zeros for {' and '.join(s.name for s in slots)} do not give zeros")
        return bool(self.schema.linear_groups)

    def gradient(self, device: Device, each_alone: bool) -> bool:
        if device is not HOST:
            return self._optimised_gradient(self._backward, device, 1)
        exact = self._exact_backward
        if self._widened:
            found = self._gradients
            rounded = {label: x.astype(found[label].dtype) for label, x in exact.values(exact.whole()).items()}
            require_equal(self.call, found, rounded, "the gradient is not that of double precision")
            if not self.case.thorough:
                return True
        self.compared[HOST, 1] = gradient_checks.against_finite_differences(exact)
        if each_alone:
            gradient_checks.check_each_input_alone(exact)
        return bool(self.compared[HOST, 1])

    def second_gradient(self, device: Device) -> bool:
        if device is not HOST:
            return self._optimised_gradient(self._backward.next_order, device, 2)
        if self.compared[HOST, 1]:
            floor = magnitude(itertools.chain(*self.expected))
            self.compared[HOST, 2] = gradient_checks.against_finite_differences(self._exact_backward.next_order, floor)
        return bool(self.compared[HOST, 2])

    def symbolic_shapes(self) -> bool:
        graph = CallProgram(self.call, symbolic=True)
        sizes = {
            str(dim): size
            for name, array in graph.feed.items()
            for dim, size in zip(graph.program.var(name).shape, array.shape, strict=True)
            if is_symbol(dim)
        }
        concrete = labelled(self.schema.outputs, map_slots(meta_of, self.expected))
        for label, output in labelled(self.schema.outputs, graph.outputs).items():
            sized = TensorMeta(substitute_shape(output.shape, sizes), output.dtype)
            right = concrete.get(label)
            if right is None or sized.dtype != right.dtype or unify_shapes(sized.shape, right.shape) is None:
                given = ", ".join(f"{name}: {graph.program.var(name).meta}" for name in graph.feed)
                raise Fault(f"{label} is inferred as {output.meta} from {given}, but as {right} from their sizes")
        claim = "a program with symbolic dims gives another"
        require_same_outputs(self.call, graph.results(), self.expected, f"{claim} result")
        if self.compared[HOST, 1]:
            backward = Backward(graph)
            backward.targets = {label: backward.targets[label] for label in self._backward.targets}
            require_equal(self.call, backward.values(backward.whole()), self._gradients, f"{claim} gradient")
        return True

    def save_and_load(self) -> bool:
        graph = CallProgram(self.call)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "op.json")
            save(graph.program, path, fetch_list=list(itertools.chain(*graph.outputs)))
            loaded = load(path)
        before, after = ([(op.type, op.inputs, op.outputs, op.attrs) for op in p.ops] for p in (graph.program, loaded))
        if before != after:
            raise Fault(f"{graph.program.ops[0]} is loaded as {', '.join(map(str, loaded.ops))}")
        results = iter(Executor(optimize=False).run(loaded, graph.feed))
        found = map_slots(lambda _: next(results), graph.outputs)
        require_same_outputs(self.call, found, self.expected, "the loaded program gives another result")
        return True

    def eager(self) -> bool:
        if any(slot.updates for slot in self.schema.outputs):
            return False
        tape = bool(self.compared[HOST, 1])
        inputs = map_slots(lambda x: to_tensor(x, requires_grad=tape and is_differentiable(x.dtype)), self.call.inputs)
        outputs = self.call.apply(inputs)
        require_same_outputs(
            self.call, map_slots(np.asarray, outputs), self.expected, "eager mode gives another result"
        )
        if tape:
            targets, sources = differentiable(observed(self.call, outputs)), sources_of(self.schema, inputs)
            targets = {label: targets[label] for label in self._backward.targets}
            seeds = [output_gradient(self.call, label, value.shape, value.dtype) for label, value in targets.items()]
            taped = gradients(list(targets.values()), list(sources.values()), seeds)
            found = dict(zip(self._gradients, map(np.asarray, taped), strict=True))
            require_equal(self.call, found, self._gradients, "eager mode gives another gradient")
        return True

    def _check_output_patterns(self) -> None:
        """The executor splits and fuses by what `...` promises, also where an InferShape function takes over."""
        bindings = Bindings()
        slots = zip((*self.schema.inputs, *self.schema.outputs), (*self.graph.inputs, *self.graph.outputs), strict=True)
        for slot, group in slots:
            if not (self.schema.infer and slot.pattern):
                continue
            for value in group:
                if isinstance(slot, Input):
                    bindings.match(slot.pattern, value.shape)
                elif is_batched(slot) and value.shape != bindings.shape_of(slot.pattern):
                    claim = f"{slot.name} is inferred as {value.meta}, against its pattern {slot.pattern}"
                    raise Fault(f"{claim}; declare it as Output(), with no pattern", "shape")

    def _optimised_gradient(self, backward: Backward, device: Device, order: int) -> bool:
        built = backward.whole()
        found = dict(zip(built, self.graph.run(built.values(), place=device.name, optimize=True), strict=True))
        require_equal(self.call, found, backward.values(built), "the optimised gradient is not the reference on cpu")
        self.compared[device, order] = set(backward.sources)
        return True

    @functools.cached_property
    def is_repeatable(self) -> bool:
        """If not, what is arbitrary in the outputs of one run does not match those of another."""
        again, first = (labelled(self.schema.outputs, arrays) for arrays in (self.graph.results(), self.expected))
        return difference(self.call, again, first) is None

    @functools.cached_property
    def _backward(self) -> Backward:
        return Backward(self.graph)

    @functools.cached_property
    def _exact_backward(self) -> Backward:
        return Backward(self._widened[0]) if self._widened else self._backward

    @property
    def _gradients(self) -> dict[str, Values]:
        return self._backward.values(self._backward.whole())

    @functools.cached_property
    def _widened(self) -> tuple[CallProgram, Slots[Values]] | None:
        """The call in double precision with its results, unless it is so already or the op does not take that."""
        wide: Call = self.call.mapped(lambda _, array: in_double(array) if is_differentiable(array.dtype) else array)
        if map_slots(meta_of, wide.inputs) == map_slots(meta_of, self.call.inputs):
            return None
        try:
            graph = CallProgram(wide)
            return graph, graph.results()
        except InvalidArgumentError:
            return None
