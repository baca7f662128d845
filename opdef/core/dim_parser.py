"""Reads dims back from their printed form. Python's parser builds the tree; nothing is evaluated."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.core.dims import FUNCTIONS, Dim, DimLike, floor_divide, symbol
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError

MAX_DIM_LENGTH = 1000

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floor_divide,
    ast.Mod: lambda a, b: a - b * floor_divide(a, b),
}


def as_dim(value: object) -> DimLike:
    """An int or a Dim from an integer of any type, a Dim or a Dim's text."""
    if type(value) is int or isinstance(value, Dim):
        return value
    if isinstance(value, np.integer):
        return int(value)
    if isinstance(value, str):
        return parse_dim(value)
    raise InvalidArgumentError(f"a dim is an integer or an expression such as '2*B', not {value!r}")


@functools.lru_cache(maxsize=4096)
def parse_dim(text: str) -> DimLike:
    if len(text) > MAX_DIM_LENGTH:
        raise ResourceExhaustedError(f"a dim expression may be at most {MAX_DIM_LENGTH} characters long")
    try:
        return _read(ast.parse(text.strip(), mode="eval").body)
    except InvalidArgumentError:
        raise
    except (SyntaxError, ValueError, RecursionError):
        raise InvalidArgumentError(
            f"{text!r} is not a dim: use names, integers, +, -, *, //, %, min() and max()"
        ) from None


def _read(node: ast.expr) -> DimLike:
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            result: DimLike = _OPERATORS[type(op)](_read(left), _read(right))
            return result
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](*map(_read, args))
    raise SyntaxError
