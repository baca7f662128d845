"""Reads dims back from their printed form. Python's parser builds the tree; nothing is evaluated."""

from __future__ import annotations

import ast
import functools
import operator
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.core import limits
from opdef.core.dims import FUNCTIONS, Dim, DimLike, floor_divide, symbol, too_deep, too_long
from opdef.core.errors import InvalidArgumentError, OpdefError

_WORD = re.compile(r"[^\s()*/%+,-]+")
_NOT_NAMES = ("None", "null", "True", "False")
_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floor_divide,
    ast.Mod: lambda a, b: a - b * floor_divide(a, b),
}


def as_dim(value: object) -> DimLike:
    """An int or a Dim from an integer of any type, a Dim or a Dim's text."""
    if type(value) is int:
        return value
    if isinstance(value, np.integer):
        return int(value)
    dim = parse_dim(value) if isinstance(value, str) else value if isinstance(value, Dim) else None
    if dim is None:
        raise InvalidArgumentError(f"a dim is an integer or an expression such as '2*B', not {value!r}")
    # What could not be read back is not let in.
    if isinstance(dim, Dim) and len(dim.text) > limits.MAX_DIM_LENGTH:
        raise too_long()
    return dim


@functools.lru_cache(maxsize=4096)
def parse_dim(text: str) -> DimLike:
    if len(text) > limits.MAX_DIM_LENGTH:
        raise too_long()
    # Python normalises names in the same way.
    source = " ".join(unicodedata.normalize("NFKC", text).split())
    try:
        return _read(ast.parse(_WORD.sub(_as_python, source), mode="eval").body)
    except OpdefError:
        raise
    except (RecursionError, MemoryError):
        raise too_deep() from None
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise too_deep() from None
        raise InvalidArgumentError(
            f"{text!r} is not a dim: use names, integers, +, -, *, //, %, min() and max(), or -1 if it is unknown"
        ) from None


def _as_python(match: re.Match[str]) -> str:
    """A number, or a name behind an underscore, which lets one such as "in" pass Python's parser."""
    word = match[0]
    if word.isdecimal():
        return str(int(word))
    if not word.isidentifier() or word in _NOT_NAMES:
        raise SyntaxError
    return f"_{word}"


def _read(node: ast.expr) -> DimLike:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return symbol(name[1:])
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            result: DimLike = _OPERATORS[type(op)](_read(left), _read(right))
            return result
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]) if name[1:] in FUNCTIONS:
            return FUNCTIONS[name[1:]](*map(_read, args))
    raise SyntaxError
