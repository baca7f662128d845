"""Gets a stage to the workers, with the ops and kernels that only this process has declared."""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
import uuid
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import cloudpickle

from opdef.backends.dask.blocks import BlockRunner, Work
from opdef.backends.dask.versions import VersionCheck
from opdef.core import registry
from opdef.core.errors import PreconditionNotMetError
from opdef.core.kernels import Kernel
from opdef.core.schema import OpSchema
from opdef.graph.variable import Variable
from opdef.runtime.passes import MAX_ROUNDS
from opdef.runtime.plan import Plan
from opdef.runtime.selection import expand_composites

_MAX_KEPT_STAGES = 64
_packed_here: weakref.WeakValueDictionary[str, BlockRunner] = weakref.WeakValueDictionary()


class Parcel:
    """A stage for one run. The scheduler passes it on unopened, and so needs none of the user's modules."""

    def __init__(self, runner: BlockRunner, schemas: list[OpSchema]) -> None:
        self._token = uuid.uuid4().hex
        self._runner: BlockRunner | None = runner
        self._schemas = schemas
        self._bytes = b""
        _packed_here[self._token] = runner

    def pack(self) -> None:
        """Each run packs anew, because a kernel may read a global that has changed."""
        if not self._bytes:
            assert self._runner is not None
            self._bytes = _dumps(self._runner.work, self._schemas)

    def __getstate__(self) -> dict[str, Any]:
        self.pack()
        return {"_token": self._token, "_bytes": self._bytes, "_runner": None}

    def open(self) -> BlockRunner:
        # In the process that declared them, unpickling would overwrite the attributes of the user's classes.
        return self._runner or _packed_here.get(self._token) or _loads(self._bytes)


def schemas_used(runner: BlockRunner, sizes: tuple[int, ...]) -> list[OpSchema]:
    """The ops of a stage, and those that its composites lead to."""
    found = dict.fromkeys(owner.schema for owner in runner.work.piece.owners)
    graph, _ = runner.work.piece.lower(sizes)
    for _ in range(MAX_ROUNDS):
        found.update(dict.fromkeys(node.schema for node in graph.nodes))
        if not expand_composites(graph, tuned=False):
            break
    return list(found)


class _Additions(NamedTuple):
    """What the user has registered for an op."""

    schema: OpSchema
    kernels: list[Kernel]
    functions: dict[str, Any]


def _is_builtin(definition: Any) -> bool:
    return str(definition.__module__).startswith("opdef.")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, OpSchema):
            if _is_builtin(value.declared_by):
                return getattr, (value.declared_by, "schema")
            return object.__new__, (OpSchema,), vars(value)
        return super().reducer_override(value)


def _additions(schema: OpSchema) -> _Additions:
    functions = {name: getattr(schema, name) for name in ("infer", "composite", "axis_rule")}
    return _Additions(
        schema,
        [kernel for kernel in schema.kernels if not kernel.is_builtin],
        {name: function for name, function in functions.items() if function and not _is_builtin(function)},
    )


def _dumps(work: Work, schemas: list[OpSchema]) -> bytes:
    additions = [one for one in map(_additions, schemas) if one.kernels or one.functions]
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(VersionCheck())
    # One at a time, to know which op is at fault.
    for op_type, contents in [*((one.schema.type, one) for one in additions), (None, work)]:
        try:
            pickler.dump(contents)
        except Exception as error:
            origin = next((owner.origin for owner in work.piece.owners if owner.schema.type == op_type), None)
            raise PreconditionNotMetError(
                f"it cannot be sent to the workers, as something that it refers to cannot be pickled ({error}); "
                "define it in a module that they can import"
            ).at(op_type, origin) from error
    return file.getvalue()


@functools.lru_cache(_MAX_KEPT_STAGES)
def _loads(packed: bytes) -> BlockRunner:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    additions = []
    try:
        unpickler.load()  # The VersionCheck.
        while isinstance(contents := unpickler.load(), _Additions):
            additions.append(contents)
    except (ImportError, AttributeError) as error:
        raise PreconditionNotMetError(
            f"a worker cannot load an op or kernel ({error}); install its module on the workers, or send the "
            "module with each run by calling cloudpickle.register_pickle_by_value(module)"
        ) from error
    return _ShippedRunner(contents, additions)


class _ShippedRunner(BlockRunner):
    def __init__(self, work: Work, additions: list[_Additions]) -> None:
        super().__init__(work)
        self._additions = additions

    def _make_plan(self, sizes: tuple[int, ...]) -> tuple[Plan, list[Variable]]:
        # A plan holds its kernels, so the worker is left as it was for the next client.
        with contextlib.ExitStack() as stack:
            for additions in self._additions:
                stack.enter_context(_registered(additions))
            return super()._make_plan(sizes)


@contextlib.contextmanager
def _registered(additions: _Additions) -> Iterator[None]:
    schema, declaration = additions.schema, additions.schema.declared_by
    fields, imported, named = dict(vars(schema)), declaration.schema, registry._schemas.get(schema.type)
    kernels = [*(kernel for kernel in schema.kernels if kernel.is_builtin), *additions.kernels]
    vars(schema).update(additions.functions, kernels=kernels)
    declaration.schema = registry._schemas[schema.type] = schema
    try:
        yield
    finally:
        vars(schema).update(fields)
        declaration.schema = imported
        if named is None:
            del registry._schemas[schema.type]
        else:
            registry._schemas[schema.type] = named
