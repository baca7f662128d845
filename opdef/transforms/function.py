"""`opdef.function`: a Python function as a cached program."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opdef.core import registry, trees
from opdef.core.call import builder_of
from opdef.core.closed import Graph, Parameter, trace
from opdef.core.dims import DimLike, symbol
from opdef.core.dtypes import as_dtype, complex128, float64
from opdef.core.errors import InvalidArgumentError, NotFoundError, OpdefError, suggestion
from opdef.core.literals import to_array
from opdef.core.meta import UNKNOWN, Shape, TensorMeta, as_shape
from opdef.core.node import active_builder, current_origin
from opdef.core.operand import Operand
from opdef.core.tracing import apart
from opdef.graph.program import Program, program_of
from opdef.runtime.executor import Executor
from opdef.transforms.call import call_graph
from opdef.transforms.loaded import as_python_function

CACHE_SIZE = 64
Kind: TypeAlias = tuple[Any, ...]
"""What a trace depends on of one leaf: (shape, dtype, is weak) if it is fed, and (type, value) if it is static."""
_NUMBERS: dict[type, Kind] = {float: ((), float64, True), complex: ((), complex128, True)}
_FED = object()


def function(
    f: Callable[..., Any] | Program,
    shapes: Mapping[str, Sequence[DimLike | str | None]] | None = None,
    place: str = "cpu",
) -> Function:
    """Trace `f` once for each kind of call, and run it as a program: NumPy in, NumPy out.

    Arrays and floats are fed, and may nest in tuples, lists and dicts. Any other argument is static: each of its
    values gets a trace of its own. On variables the function adds its ops to their program, and on eager tensors
    it can be differentiated.

    Args:
        f: A Python function, or a Program, which is then called with its feeds by name.
        shapes: Makes dims symbolic, so that one trace serves them all: `{"x": ["B", 3], "params.w": [3, "K"]}`.
        place: As for `Executor`.
    """
    try:
        if not (callable(f) or isinstance(f, Program)):
            raise InvalidArgumentError(f"f must be a function or a Program, not {type(f).__name__}")
        if not isinstance(shapes, Mapping | None):
            raise InvalidArgumentError(f"shapes is a dict by parameter, as in {{'x': ['B', 3]}}, not {shapes!r}")
        unknown = (symbol(f"_{number}") for number in itertools.count())
        declared = {
            name: tuple(next(unknown) if dim == UNKNOWN else dim for dim in as_shape(shape))
            for name, shape in (shapes or {}).items()
        }
        return Function(f, declared, place)
    except OpdefError as error:
        raise error.at("function", current_origin()) from error.__cause__


class _Traced:
    """One kind of call."""

    def __init__(self, graph: Graph, captured: list[Operand], results: _Results, place: str) -> None:
        self.graph, self.captured, self.results, self._place = graph, captured, results, place

    @functools.cached_property
    def runner(self) -> tuple[Executor, Program, list[str]]:
        program = program_of(self.graph)
        return Executor(self._place), program, program.feed_names


class _Results(NamedTuple):
    structure: trees.Structure
    leaves: list[Any]
    """`_FED` in the place of each output of the graph."""

    def filled(self, outputs: list[Any]) -> Any:
        if len(outputs) < len(self.leaves):
            remaining = iter(outputs)
            outputs = [next(remaining) if leaf is _FED else leaf for leaf in self.leaves]
        return trees.unflatten(self.structure, outputs)


class Function:
    """What `opdef.function` returns."""

    def __init__(
        self, f: Callable[..., Any] | Program, shapes: Mapping[str, Shape] | None = None, place: str = "cpu"
    ) -> None:
        self._given, self._shapes, self._place = f, shapes or {}, place
        self._f = as_python_function(f) if isinstance(f, Program) else f
        functools.update_wrapper(self, self._f, updated=())
        # Each key gets a list, which holds its trace if that may be used again.
        self._calls: Callable[..., list[_Traced]] = functools.lru_cache(CACHE_SIZE)(lambda *_: [])
        self._traces: Callable[..., list[_Traced]] = functools.lru_cache(CACHE_SIZE)(lambda *_: [])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        structure, kinds, fed, on_arrays = _read_arguments(args, kwargs)
        on_arrays = on_arrays and active_builder() is None
        traced = self._traced(structure, kinds, on_arrays)
        if on_arrays and not traced.captured:
            executor, program, names = traced.runner
            return traced.results.filled(executor.run(program, dict(zip(names, fed, strict=True)), program.fetch_names))
        builder = builder_of([*fed, *traced.captured])
        operands = [x if isinstance(x, Operand) else builder.constant(to_array(x, "an argument")) for x in fed]
        operands += traced.captured
        return traced.results.filled(apart(call_graph(traced.graph, operands), operands))

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """A new Program for arguments like these. Its feeds are named after the parameters, as in `params.w`."""
        structure, kinds, *_ = _read_arguments(args, kwargs)
        traced = self._traced(structure, kinds, True)
        if traced.captured:
            raise InvalidArgumentError(
                f"it closes over {traced.captured[0].name!r}, which a program cannot hold; pass that as an argument"
            ).at(self._name, current_origin())
        return program_of(traced.graph)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """For a worker process, which traces anew. A decorated function goes by name, as it took the name of `f`."""
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for step in name.split("."):
            found = getattr(found, step, None)
        return name if found is self else (Function, (self._given, self._shapes, self._place))

    def __repr__(self) -> str:
        return f"<opdef.function {self._name}>"

    @property
    def _name(self) -> str:
        return getattr(self._f, "__name__", "function")

    def _traced(self, structure: trees.Structure, kinds: tuple[Kind, ...], with_shapes: bool) -> _Traced:
        try:
            known = self._calls(structure, kinds, with_shapes, registry.generation)
        except TypeError as error:
            raise InvalidArgumentError(
                f"an argument that is no array or float is static, and must be hashable ({error}); "
                "put arrays in tuples, lists or dicts"
            ).at(self._name, current_origin()) from None
        if known:
            return known[0]
        names = self._leaf_names(structure)
        if with_shapes and self._shapes:
            kinds = self._declared(names, kinds)
        shared = self._traces(structure, kinds, registry.generation)
        traced = shared[0] if shared else self._trace(structure, kinds, names)
        # By the next call, the name that led to a captured tensor may lead to another.
        if not traced.captured:
            known[:] = shared[:] = [traced]
        return traced

    def _leaf_names(self, structure: trees.Structure) -> list[str]:
        assert structure is not None
        (_, _, by_position), (_, keywords, by_name) = structure[2]  # type: ignore[misc]
        try:
            parameters = list(inspect.signature(self._f).parameters.values())
        except (TypeError, ValueError):  # NumPy's ufuncs have no signature.
            parameters = []
        named = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD][: len(by_position)]
        rest = next((one.name for one in parameters if one.kind == one.VAR_POSITIONAL), "args")
        names = [*named, *(f"{rest}.{at}" for at in range(len(by_position) - len(named))), *keywords]
        return [path for pair in zip((*by_position, *by_name), names, strict=True) for path in trees.paths(*pair)]

    def _declared(self, names: list[str], kinds: tuple[Kind, ...]) -> tuple[Kind, ...]:
        fed = [name for name, kind in zip(names, kinds, strict=True) if len(kind) == 3]
        for name in self._shapes.keys() - fed:
            raise NotFoundError(f"shapes names {name!r}, but no such array was passed{suggestion(name, fed)}").at(
                self._name, current_origin()
            )
        pairs = zip(names, kinds, strict=True)
        return tuple((self._shapes[name], *kind[1:]) if name in self._shapes else kind for name, kind in pairs)

    def _trace(self, structure: trees.Structure, kinds: tuple[Kind, ...], names: list[str]) -> _Traced:
        results = []

        def flat(*operands: Operand) -> list[Any]:
            remaining = iter(operands)
            args, kwargs = trees.unflatten(structure, [next(remaining) if len(k) == 3 else k[1] for k in kinds])
            leaves, returned = trees.flatten(self._f(*args, **kwargs))
            results.append(_Results(returned, [_FED if _is_fed(leaf) else leaf for leaf in leaves]))
            return list(filter(_is_fed, leaves))

        parameters = [
            Parameter(name, TensorMeta(kind[0], as_dtype(kind[1])), kind[2])
            for name, kind in zip(names, kinds, strict=True)
            if len(kind) == 3
        ]
        graph, captured = trace(flat, parameters)
        return _Traced(graph, captured, results[0], self._place)


def _is_fed(leaf: object) -> bool:
    return isinstance(leaf, float | complex) or hasattr(leaf, "__array__")


@functools.cache
def _flat_structure(count: int) -> trees.Structure:
    return trees.flatten(((0,) * count, {}))[1]


def _read_arguments(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[trees.Structure, tuple[Kind, ...], list[Any], bool]:
    """The structure, the kind of each leaf, the leaves that are fed, and whether none of those is an operand."""
    if not kwargs and all([type(arg) is np.ndarray for arg in args]):  # noqa: C419  (a generator is slower)
        return _flat_structure(len(args)), tuple([(x.shape, x.dtype, False) for x in args]), list(args), True
    leaves, structure = trees.flatten((args, kwargs))
    kinds: list[Kind] = []
    fed, on_arrays = [], True
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            kinds.append((leaf.shape, leaf.dtype, False))
        elif type(leaf) in _NUMBERS:
            kinds.append(_NUMBERS[type(leaf)])
            leaf = np.array(leaf)
        elif isinstance(leaf, Operand):
            kinds.append((*leaf.meta, leaf.is_weak))
            on_arrays = False
        elif _is_fed(leaf) and not isinstance(leaf, type):
            leaf = to_array(leaf, "an argument")
            kinds.append((leaf.shape, leaf.dtype, False))
        else:
            kinds.append((type(leaf), leaf))
            continue
        fed.append(leaf)
    return structure, tuple(kinds), fed, on_arrays
