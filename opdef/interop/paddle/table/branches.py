"""Joining the values of two paths through a graph. Paddle lets a variable have any shape and dtype on each."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping

from opdef import ops
from opdef.core.bodies import Closure
from opdef.core.errors import InvalidArgumentError, UnimplementedError
from opdef.core.meta import UNKNOWN, TensorMeta, unify_shapes
from opdef.core.operand import Operand
from opdef.interop.paddle.rules import Tensors, reads

# What releases of Paddle's exporter fill a variable with that Python has not set yet. Some use a single 0.
_NOT_SET = (1.77113e279, 1.77113e27)


def as_flag(condition: Operand) -> Operand:
    if condition.dtype != bool:
        raise InvalidArgumentError(f"its condition is {condition.meta}, not one bool")
    return ops.reshape(condition, ()) if condition.ndim else condition


def _is_placeholder(value: Operand | None, other: TensorMeta) -> bool:
    """Whether a variable only waits to be given a value such as `other`."""
    if value is None:
        return True
    filling = None if value.meta == other else _filling(value)
    is_marked = isinstance(filling, float) and any(math.isclose(filling, one, rel_tol=1e-6) for one in _NOT_SET)
    return is_marked or bool(filling == 0 and not value.ndim and other.size != 1)


def _filling(value: Operand) -> object:
    """The one number that a variable was made from, if it was."""
    while value.producer and value.producer.schema.type == "match_shape":
        value = value.producer.operands[0][0]
    if value.producer and value.producer.schema.type == "full":
        return value.producer.attrs["fill_value"]
    return value.constant_value.item() if value.constant_value is not None and value.meta.size == 1 else None


def _zeros(meta: TensorMeta) -> Operand:
    return ops.zeros([0 if dim == UNKNOWN else dim for dim in meta.shape], meta.dtype)


def before_a_loop(name: str, value: Operand | None, after_a_step: TensorMeta) -> Operand:
    """What a variable that the loop only writes holds if there is no step."""
    if UNKNOWN in after_a_step.shape:
        raise UnimplementedError(f"the size of {name!r} depends on values, and may change from step to step")
    return _zeros(after_a_step) if value is None or _is_placeholder(value, after_a_step) else value


def as_carry(name: str, new: Operand, old: Operand) -> Operand:
    # Before 2.5 there were no tensors without dims, so older graphs mix single numbers with vectors of one.
    new = ops.reshape(new, old.shape) if {new.shape, old.shape} == {(), (1,)} else new
    if new.dtype != old.dtype or unify_shapes(new.shape, old.shape) is None:
        raise UnimplementedError(f"a step that changes {name!r} from {old.meta} to {new.meta} is not supported")
    return new if new.shape == old.shape else ops.reshape(ops.match_shape(new, old), old.shape)


class _Branch:
    """One branch, traced."""

    def __init__(self, function: Callable[[], Mapping[str, Operand]]) -> None:
        self.values: dict[str, Operand] = {}

        def results() -> list[Operand]:
            self.values.update(function())
            return list(self.values.values())

        self._body = Closure.of(results, [])
        inferred = self._body.graph.infer([x.meta for x in self._body.captured])
        self.metas = dict(zip(self.values, inferred, strict=True))

    def lacks(self, name: str, other: _Branch) -> bool:
        return name in other.metas and _is_placeholder(self.values.get(name), other.metas[name])

    def results(self, wanted: Mapping[str, TensorMeta], lacking: Container[str]) -> list[Operand]:
        own = dict(zip(self.values, self._body.apply([]), strict=True))
        return [_shaped(_zeros(meta) if name in lacking else own[name], meta) for name, meta in wanted.items()]


def _common(name: str, a: TensorMeta, b: TensorMeta) -> TensorMeta:
    """A dim on which they differ is left to the run."""
    if {a.shape, b.shape} == {(), (1,)}:
        a, b = a._replace(shape=(1,)), b._replace(shape=(1,))
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        raise UnimplementedError(f"{name!r} is {a} after one branch, but {b} after the other")
    return TensorMeta(tuple(x if x == y else UNKNOWN for x, y in zip(a.shape, b.shape, strict=True)), a.dtype)


def _shaped(value: Operand, meta: TensorMeta) -> Operand:
    value = value if value.ndim == meta.ndim else value[None]
    if UNKNOWN not in meta.shape:
        return value
    pairs = zip(value.shape, meta.shape, strict=True)
    return ops.reshape(value, [ops.size_from(ops.dim_value(a, "int64")) if b == UNKNOWN else a for a, b in pairs])


def either(
    flag: Operand, if_true: Callable[[], Mapping[str, Operand]], if_false: Callable[[], Mapping[str, Operand]]
) -> dict[str, Operand]:
    """The variables after one of two branches. One that only the other branch sets holds zeros."""
    first, second = _Branch(if_true), _Branch(if_false)
    names = list(first.values | second.values)
    not_in_second = {name for name in names if second.lacks(name, first)}
    not_in_first = {name for name in names if name not in not_in_second and first.lacks(name, second)}
    metas = {
        name: _common(
            name,
            (second if name in not_in_first else first).metas[name],
            (first if name in not_in_second else second).metas[name],
        )
        for name in names
    }
    if not names:
        return {}
    results = ops.cond(flag, lambda: first.results(metas, not_in_first), lambda: second.results(metas, not_in_second))
    return dict(zip(names, results, strict=True))


@reads("select_input", "cond")
def read_select_input(X: Tensors, Mask: Operand) -> Operand:
    """Of two inputs."""
    if len(X) != 2:
        raise UnimplementedError(f"choosing among {len(X)} inputs is not supported")
    return either(as_flag(Mask != 0), lambda: {"Out": X[1]}, lambda: {"Out": X[0]})["Out"]
