"""The ops that can be fused, each as vector arithmetic. A bool is the float 0 or 1."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from opdef.backends.cpu.fusion import transcendentals

if TYPE_CHECKING:
    from opdef.backends.cpu.fusion.vectors import Mask, Vector


class Recipe(NamedTuple):
    arity: int
    emit: Callable[..., Vector | Mask]
    takes_bools: bool = False
    cost: int = 1
    """NumPy's time for the op, in additions."""


def _true(x: Vector) -> Mask:
    return x.differs(0)


def _maximum(x: Vector, y: Vector) -> Vector:
    return ((x > y) | x.differs(x)).choose(x, y)


def _minimum(x: Vector, y: Vector) -> Vector:
    return ((x < y) | x.differs(x)).choose(x, y)


def _intrinsic(name: str, arity: int = 1, cost: int = 1) -> Recipe:
    return Recipe(arity, lambda x, *others: x.call(name, *others), cost=cost)


def _logic(combine: Callable[[Mask, Mask], Mask]) -> Recipe:
    return Recipe(2, lambda x, y: combine(_true(x), _true(y)), takes_bools=True)


COPY = Recipe(1, lambda x: x, takes_bools=True)
TO_BOOL = Recipe(1, _true, takes_bools=True)
_AND, _OR, _XOR = _logic(operator.and_), _logic(operator.or_), _logic(operator.xor)
_NOT = Recipe(1, lambda x: x.equals(0), takes_bools=True)

RECIPES = {
    "add": Recipe(2, operator.add),
    "subtract": Recipe(2, operator.sub),
    "multiply": Recipe(2, operator.mul, takes_bools=True),
    "divide": Recipe(2, operator.truediv, cost=2),
    "negative": Recipe(1, operator.neg),
    "square": Recipe(1, lambda x: x * x),
    "reciprocal": Recipe(1, lambda x: 1 / x, cost=2),
    "abs": _intrinsic("fabs"),
    "sqrt": _intrinsic("sqrt", cost=2),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "trunc": _intrinsic("trunc"),
    "copysign": _intrinsic("copysign", arity=2),
    "sign": Recipe(1, lambda x: (x > 0).choose(1, (x < 0).choose(-1, abs(x))), cost=2),
    "maximum": Recipe(2, _maximum, takes_bools=True),
    "minimum": Recipe(2, _minimum, takes_bools=True),
    "relu": Recipe(1, lambda x: (x <= 0).choose(0, x)),
    "where": Recipe(3, lambda condition, x, y: _true(condition).choose(x, y), takes_bools=True, cost=4),
    "cast": COPY,
    "equal": Recipe(2, lambda x, y: x.equals(y)),
    "not_equal": Recipe(2, lambda x, y: x.differs(y)),
    "less": Recipe(2, operator.lt),
    "less_equal": Recipe(2, operator.le),
    "greater": Recipe(2, operator.gt),
    "greater_equal": Recipe(2, operator.ge),
    "isnan": Recipe(1, lambda x: x.differs(x)),
    "isinf": Recipe(1, lambda x: abs(x).equals(math.inf)),
    "isfinite": Recipe(1, lambda x: abs(x) < math.inf),
    "logical_and": _AND,
    "logical_or": _OR,
    "logical_xor": _XOR,
    "logical_not": _NOT,
    "bitwise_and": _AND,
    "bitwise_or": _OR,
    "bitwise_xor": _XOR,
    "invert": _NOT,
    **{
        name: Recipe(1, getattr(transcendentals, name), cost=8)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "sin", "cos")
    },
}
OPCODES = {recipe: opcode for opcode, recipe in enumerate(dict.fromkeys([TO_BOOL, *RECIPES.values()]))}
