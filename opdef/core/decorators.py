"""The decorators that give an op its InferShape function, rules, kernels, composite and upgrades."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from numpy.typing import DTypeLike

from opdef.core import registry
from opdef.core.bodies import with_closures
from opdef.core.closed import isolated
from opdef.core.dtypes import ALL, as_dtypes, format_dtypes
from opdef.core.errors import InvalidArgumentError
from opdef.core.kernels import Kernel
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.plugins import load_built_ins
from opdef.core.schema import OpSchema

F = TypeVar("F", bound=Callable[..., Any])


def infer_shape(op: OpReference, *, replace: bool = False) -> Callable[[F], F]:
    """Register `def infer(X, *, axis)`, which gets and returns a `TensorMeta` per slot.

    The inputs have been checked against their patterns and dtypes before it runs.
    """
    return _registrar(schema_of(op), "infer", "InferShape function", replace)


def axis_rule(op: OpReference, *, replace: bool = False) -> Callable[[F], F]:
    """Register `def rule(X, *, axis)` for an op whose patterns and `Axis` attrs do not say what it does to each dim.

    It takes what an InferShape function takes, symbolic dims included, and returns `Labels`, or None to say nothing.
    """
    return _registrar(schema_of(op), "axis_rule", "axis rule", replace)


def batch_rule(op: OpReference, *, replace: bool = False) -> Callable[[F], F]:
    """Register `def rule(batch, X, *, axis)`, for an op that other ops must stand in for under `vmap`.

    It gets a `Batch` and a `Mapped` for each input, of which at least one is batched. A body takes and returns
    `Mapped` values. It returns the outputs, each a `Mapped` or an operand whose first dim is the batch, or None to
    leave the call to what the op says of its dims.
    """
    schema = schema_of(op)

    def register(function: F) -> F:
        check_signature(schema, function, "batch rule", ["batch", *(slot.python_name for slot in schema.inputs)])
        registry.check_may_replace(schema.batch_rule, function, f"the batch rule of {schema.type}", replace)
        schema.batch_rule = function
        registry.note_change()
        return function

    return register


def composite(op: OpReference, *, replace: bool = False) -> Callable[[F], F]:
    """Register `def define(X, *, axis)`, which computes the op from other ops.

    It stands in where the op has no kernel or no GradOpMaker.
    """
    return _registrar(schema_of(op), "composite", "composite", replace)


def kernel(
    op: OpReference,
    *,
    backend: str = "cpu",
    layout: Literal["any", "strided"] = "any",
    dtypes: Iterable[DTypeLike] | None = None,
    when: Callable[..., bool] | None = None,
    replace: bool = False,
) -> Callable[[F], F]:
    """Register `def compute(ctx, X, *, axis)` under the key (op, backend, layout, dtype).

    Args:
        backend: "cpu" gets NumPy arrays; "any" uses only `ctx.xp` and serves every device;
            otherwise the name of a device.
        layout: "strided" kernels return views of their input.
        dtypes: By default, all that the op accepts.
        when: Marks a tuned kernel. It takes what an InferShape function takes and says whether the
            kernel pays off there. `optimize=False` never runs a tuned kernel.
    """
    schema = schema_of(op)
    if layout not in ("any", "strided"):
        raise InvalidArgumentError(f"a kernel's layout is 'any' or 'strided', not {layout!r}").at(schema.type, None)
    if not isinstance(backend, str) or (backend != backend.lower() and backend.lower() in ("cpu", "gpu", "any")):
        raise InvalidArgumentError(f"a backend is 'cpu', 'any' or a device's name, not {backend!r}").at(
            schema.type, None
        )
    accepted = ALL if schema.key_input is None else schema.inputs[schema.key_input].dtypes
    served = accepted if dtypes is None else as_dtypes(dtypes)
    if foreign := [dtype for dtype in served if dtype not in accepted]:
        raise InvalidArgumentError(
            f"the kernel lists {format_dtypes(foreign)}, but the op accepts {format_dtypes(accepted)}"
        ).at(schema.type, None)

    def register(function: F) -> F:
        check_signature(schema, function, "kernel", ["ctx", *_input_names(schema)])
        if when is not None:
            check_signature(schema, when, "kernel's `when`", _input_names(schema))
        bound = with_closures(schema, function, "arrays")
        new = Kernel(bound, backend, layout, served, when and with_closures(schema, when, "metas"))
        if not new.is_builtin:
            load_built_ins()
        rivals = [old for old in schema.kernels if new.rivals(old)]
        for old in rivals:
            registry.check_may_replace(old.function, function, f"the {schema.type} kernel {old.key}", replace)
        schema.kernels[:] = [old for old in schema.kernels if not new.supersedes(old)] + [new]
        registry.note_change()
        return function

    return register


@dataclass
class SavedNode:
    """A node as a file gives it, for an upgrade to change. Attrs that the file leaves out are absent."""

    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attrs: dict[str, Any]


def upgrade(op: OpReference, *, from_version: int, replace: bool = False) -> Callable[[F], F]:
    """Register `def convert(node)`, which brings a saved node from `from_version` to the next version.

    It changes the dicts `node.inputs`, `node.outputs` and `node.attrs` in place. Loading applies one
    upgrade after another until the node has the op's present version.
    """
    schema = schema_of(op)
    if from_version not in range(1, schema.version):
        raise InvalidArgumentError(
            f"there is no version {from_version!r} to upgrade from, as the op is declared with version={schema.version}"
        ).at(schema.type, None)

    def register(function: F) -> F:
        role = f"the upgrade of {schema.type} from version {from_version}"
        registry.check_may_replace(schema.upgrades.get(from_version), function, role, replace)
        schema.upgrades[from_version] = function
        return function

    return register


def _registrar(schema: OpSchema, field: str, role: str, replace: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        check_signature(schema, function, role, _input_names(schema))
        registry.check_may_replace(getattr(schema, field), function, f"the {role} of {schema.type}", replace)
        is_composite = field == "composite"
        bound = with_closures(schema, function, "operands" if is_composite else "metas")
        # A built-in composite never calls `gradients`, and is spared the cost.
        is_direct = not is_composite or registry.is_builtin(function)
        setattr(schema, field, bound if is_direct else _in_isolation(bound))
        if not is_direct and replace:
            # They compute what the old composite did.
            schema.kernels[:] = [old for old in schema.kernels if not old.is_builtin]
        registry.note_change()
        return function

    return register


def _in_isolation(composite: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(composite)
    def call(*inputs: Any, **attrs: Any) -> Any:
        return isolated(functools.partial(composite, **attrs), *inputs)

    return call


def check_signature(schema: OpSchema, function: Callable[..., Any], role: str, leading: Sequence[str]) -> None:
    """`function` must take `leading` by position and the op's attrs by name. `ctx` may go by any name."""
    expected = ", ".join([*leading, *["*"] * bool(schema.attrs), *schema.attrs])
    if not callable(function):
        problem = f"the {role} must be a function of ({expected}), not {function!r}"
        raise InvalidArgumentError(problem).at(schema.type, None)
    parameters = list(inspect.signature(function).parameters.values())
    first, rest = parameters[: len(leading)], parameters[len(leading) :]
    inputs_match = len(first) == len(leading) and all(
        found.kind <= found.POSITIONAL_OR_KEYWORD and name in ("ctx", found.name)
        for name, found in zip(leading, first, strict=True)
    )
    named = {found.name for found in rest if found.kind in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY)}
    takes_any_attr = any(found.kind == found.VAR_KEYWORD for found in rest)
    attrs_match = named <= schema.attrs.keys() if takes_any_attr else named == schema.attrs.keys()
    if not inputs_match or not attrs_match or len(rest) != len(named) + takes_any_attr:
        taken = inspect.Signature([one.replace(annotation=one.empty, default=one.empty) for one in parameters])
        name = getattr(function, "__name__", function)
        raise InvalidArgumentError(f"the {role} {name} must take ({expected}), but it takes {taken}").at(
            schema.type, None
        )


def _input_names(schema: OpSchema) -> list[str]:
    """Those that a run has."""
    unused = {slot.name for _, slot in schema.bodies if slot.gradient_only}
    return [slot.python_name for slot in schema.inputs if slot.name not in unused]
