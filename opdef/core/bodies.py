"""Bodies: slots that hold a graph, and the callables that an op's functions get for them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal

from opdef.core.call import builder_of
from opdef.core.closed import Graph, Parameter, trace
from opdef.core.context import KernelContext
from opdef.core.dtypes import as_dtype
from opdef.core.errors import InvalidArgumentError, OpdefError, ResourceExhaustedError, UnimplementedError
from opdef.core.inference import checked_inputs
from opdef.core.limits import MAX_BODY_DEPTH
from opdef.core.literals import resolve_literals, to_array
from opdef.core.meta import TensorMeta, is_concrete
from opdef.core.node import current_origin
from opdef.core.operand import Operand
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Slots

_depth: ContextVar[int] = ContextVar("opdef_body_depth", default=0)


def _check_depth(depth: int) -> None:
    if depth > MAX_BODY_DEPTH:
        raise ResourceExhaustedError(
            f"bodies may be nested at most {MAX_BODY_DEPTH} levels deep; every branch is traced, so write a function "
            "that calls itself as a while_loop"
        )


@contextlib.contextmanager
def tracing_body() -> Iterator[None]:
    """Counts the levels on the way in, as the trace of a function that calls itself would never come out."""
    _check_depth(depth := _depth.get() + 1)
    token = _depth.set(depth)
    try:
        yield
    finally:
        _depth.reset(token)


class Body(Input):
    """A slot that holds a sub-graph. The caller passes a Python function, which is traced once.

    The tensors that the function closes over become the slot's operands, so gradients reach them. InferShape, a
    kernel, a composite and a GradOpMaker get the slot as a callable, which takes what they work with: a
    `TensorMeta`, an array or an operand for each argument.

    Args:
        args: Returns a `TensorMeta` for each argument of the function. It takes what an InferShape function
            takes, less the bodies. By default the function gets one argument like each input tensor.
        optional: The slot may be left out.
        gradient_only: A run leaves it out. Of the op's functions, only the GradOpMaker and the batch rule get it.
        seldom: The kernel calls it only for unusual input. Threads then cut the op like one that has no body.
        recover: For an op that gained this slot later. It gets the inputs of a saved or appended node that lacks
            the body, and returns None, or the graph and a dict of the inputs that are to change.
        arg: The parameter's name in `ops.<type>`; by default the slot's, in lower case.
    """

    is_body = True

    def __init__(
        self,
        args: Callable[..., Sequence[TensorMeta]] | None = None,
        *,
        optional: bool = False,
        gradient_only: bool = False,
        seldom: bool = False,
        recover: Callable[..., tuple[Graph, Mapping[str, Any]] | None] | None = None,
        arg: str | None = None,
        doc: str = "",
    ) -> None:
        # As an input it holds what was captured, which may be nothing.
        super().__init__(optional=True, variadic=True, mixed_dtypes=True, arg=arg, doc=doc)
        if not (args is None or callable(args)):
            raise InvalidArgumentError(f"args is a function that returns a list of TensorMeta, not {args!r}")
        self._args, self._recover = args, recover
        self.is_required = not optional
        self.gradient_only, self.seldom = gradient_only, seldom

    def fill(self, schema: OpSchema, given: Slots[Any], attrs: dict[str, Any]) -> Slots[Any]:
        """Trace the function that a call gives for this slot. Its graph joins `attrs`, and what it captured `given`."""
        index = schema.input_index(self.name)
        if not given[index]:
            if self.is_required:
                raise InvalidArgumentError(f"{self.name} is required, but no function was given")
            return given
        (function,) = given[index]
        if not callable(function):
            raise InvalidArgumentError(f"{self.name} takes a function, not {type(function).__name__}")
        tensors = tuple(() if slot.is_body else group for slot, group in zip(schema.inputs, given, strict=True))
        arguments = self._arguments(schema, checked_inputs(schema, resolve_literals(schema, tensors, Operand)), attrs)
        try:
            with tracing_body():
                graph, captured = (function, []) if isinstance(function, Graph) else trace(function, arguments)
        except OpdefError as error:
            raise error.within(self.name, schema.type, current_origin()) from error.__cause__
        attrs[self.name] = graph
        return (*given[:index], tuple(captured), *given[index + 1 :])

    def recovered(self, schema: OpSchema, operands: Slots[Operand], attrs: dict[str, Any]) -> Slots[Operand]:
        """The operands of a node that is given by names. If its graph can be recovered, that joins `attrs`."""
        if self._recover is None or self.name in attrs:
            return operands
        checked_inputs(schema, operands)
        slots = list(zip(schema.inputs, operands, strict=True))
        found = self._recover(*(slot.pack(group) for slot, group in slots if not slot.is_body))
        if found is None:
            return operands
        attrs[self.name], changed = found
        return tuple(slot.unpack(changed[slot.name]) if slot.name in changed else group for slot, group in slots)

    def check(self, schema: OpSchema, inputs: Slots[TensorMeta], attrs: Mapping[str, Any]) -> None:
        """Refuse a node whose graph is missing, or was not made for its inputs."""
        graph, captured = attrs.get(self.name), inputs[schema.input_index(self.name)]
        if graph is None:
            if (self.is_required and not self.gradient_only) or captured:
                raise InvalidArgumentError(f"{self.name} is required, but no function was given")
            return
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(f"{self.name} holds a graph, not {graph!r}; pass a function to the op's call")
        try:
            graph.sizes_for([*self._arguments(schema, inputs, attrs), *captured])
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.name} does not fit the inputs: {error.message}") from None
        _check_depth(graph.depth)
        for node in graph.nodes:
            if node.schema.updating_outputs:
                raise UnimplementedError(
                    "a parameter cannot be updated inside a body; return its new value, and store that"
                ).at(node.schema.type, node.origin)

    def closure(self, attrs: Mapping[str, Any], captured: Sequence[Operand]) -> Closure | None:
        """The slot as those who build nodes call it."""
        return Closure(attrs[self.name], captured, _build) if self.name in attrs else None

    def _arguments(self, schema: OpSchema, inputs: Slots[TensorMeta], attrs: Mapping[str, Any]) -> list[TensorMeta]:
        slots = [(slot, group) for slot, group in zip(schema.inputs, inputs, strict=True) if not slot.is_body]
        if self._args is None:
            return [meta for _, group in slots for meta in group]
        found = self._args(*(slot.pack(group) for slot, group in slots), **{name: attrs[name] for name in schema.attrs})
        if isinstance(found, TensorMeta) or not all(isinstance(meta, TensorMeta) for meta in found):
            raise InvalidArgumentError(f"the args of {self.name} must return a list of TensorMeta, not {found!r}")
        return [TensorMeta(tuple(meta.shape), as_dtype(meta.dtype)) for meta in found]


class Closure:
    """A body together with the values that it closed over. Calling it gives its one result, or a tuple of them.

    Attributes:
        graph: Takes the arguments, and then the captured values.
        captured: Of the same kind as the arguments: operands, arrays or `TensorMeta`.
    """

    def __init__(self, graph: Graph, captured: Sequence[Any], run: Callable[[Graph, list[Any]], list[Any]]) -> None:
        self.graph = graph
        self.captured = list(captured)
        self._run = run

    @classmethod
    def of(cls, function: Callable[..., Any], arguments: Sequence[TensorMeta | Parameter]) -> Closure:
        """`function`, traced once, so that it can be looked at before it is called on operands."""
        return cls(*trace(function, arguments), _build)

    def __call__(self, *args: Any) -> Any:
        results = self.apply(args)
        return results[0] if len(results) == 1 else tuple(results)

    def apply(self, args: Sequence[Any], step: int | None = None) -> list[Any]:
        """As a call, with the arguments and the results each in a list. An error names the `step` of a loop."""
        if len(args) != (count := len(self.graph.inputs) - len(self.captured)):
            raise InvalidArgumentError(f"the body takes {count} arguments, but {len(args)} were given")
        try:
            return self._run(self.graph, [*args, *self.captured])
        except OpdefError as error:
            if step is not None and error.places:
                error.places[-1] = f"at step {step}, {error.places[-1]}"
            raise

    @property
    def has_invariants(self) -> bool:
        """Whether it computes something from the captured values alone, which a loop need not repeat."""
        return bool(self._invariants)

    def with_invariants_computed(self) -> Closure:
        """Build those nodes now, and return the rest of the body, which captures their results."""
        inputs, invariants = self.graph.inputs, self._invariants
        count = len(inputs) - len(self.captured)
        computed = Graph.between(inputs[count:], invariants)(*self.captured)
        return Closure(Graph.between([*inputs, *invariants], self.graph.outputs), [*self.captured, *computed], _build)

    @functools.cached_property
    def _invariants(self) -> list[Operand]:
        """Those that the rest reads. What follows from constants alone is left to folding."""
        graph, count = self.graph, len(self.graph.inputs) - len(self.captured)
        varying, fixed = set(graph.inputs[:count]), set(graph.inputs[count:])
        read = list(graph.outputs)
        for node in graph.nodes:
            operands, results = node.all_operands(), node.all_results()
            if (
                node.is_pure
                and varying.isdisjoint(operands)
                and all(is_concrete(x.shape) for x in (*operands, *results))
            ):
                if not fixed.isdisjoint(node.read_operands()):
                    fixed.update(results)
            else:
                varying.update(results)
                read += node.read_operands()
        return [value for value in dict.fromkeys(read) if value in fixed and value.producer]


def _build(graph: Graph, args: list[Any]) -> list[Operand]:
    builder = builder_of(args)
    return graph(
        *(
            given if isinstance(given, Operand) else builder.constant(to_array(given, "an argument", value.dtype))
            for given, value in zip(args, graph.inputs, strict=True)
        )
    )


def with_closures(
    schema: OpSchema, function: Callable[..., Any], takes: Literal["metas", "arrays", "operands"]
) -> Callable[..., Any]:
    """An op's function as the framework calls it: with captured values among the inputs, and graphs among the attrs."""
    if not schema.bodies:
        return function
    skipped = int(takes == "arrays")

    @functools.wraps(function)
    def call(*given: Any, **attrs: Any) -> Any:
        inputs = list(given)
        for index, slot in reversed(schema.bodies):
            graph, at = attrs.pop(slot.name, None), index + skipped
            run = _runner(given[0], slot.name) if skipped else Graph.infer if takes == "metas" else _build
            inputs[at : at + 1] = [] if slot.gradient_only else [graph and Closure(graph, given[at], run)]
        return function(*inputs, **attrs)

    return call


def _runner(ctx: KernelContext, name: str) -> Callable[[Graph, list[Any]], list[Any]]:
    return lambda _, arrays: ctx.run_body(name, arrays)
