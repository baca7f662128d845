"""Symbolic dims: integer polynomials over names, floor divisions, minima, maxima and broadcasts.

Every expression is kept in one canonical form, so its text is its identity. Names stand for
sizes, which are never negative; that is what lets `min(N, N + 1)` become `N`.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from opdef.core import limits
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError
from opdef.core.numpy_hooks import serving

DimLike: TypeAlias = "int | Dim"
# Steps on the way to a dim may be larger than the dim itself is allowed to be.
_MAX_WORKING_LENGTH = 10 * limits.MAX_DIM_LENGTH
_MAX_WORKING_NUMBER = 2**256
# Each min or max that `bounds` takes apart multiplies its work.
_MAX_CASES = 32


class SizeNotKnownError(InvalidArgumentError):
    """A symbolic dim was compared, or taken for a number."""


class Atom(NamedTuple):
    """A factor that polynomial arithmetic cannot open: a name, or a function of dims."""

    text: str
    function: str | None = None
    args: tuple[DimLike, ...] = ()


Terms: TypeAlias = dict[tuple[Atom, ...], int]


def _on_dims(name: str, function: Callable[[DimLike, DimLike], DimLike] | None) -> Callable[[Dim, Any], Any]:
    """The operator `name`. Where `function` gives no dim, the dim becomes an operand."""

    def method(self: Dim, other: Any) -> Any:
        if function and isinstance(other, Dim):
            return function(self, other)
        is_array = isinstance(other, np.ndarray | np.generic) and (other.ndim or other.dtype.kind not in "iu")
        if function and hasattr(other, "__index__") and not is_array and not getattr(other, "ndim", 0):
            return function(self, operator.index(other))
        if isinstance(other, Dim | numbers.Number | np.ndarray):
            return serving("dispatch").on_dim(self, f"__{name}__", other)
        return NotImplemented

    return method


class Dim:
    """A dim that depends on names, such as `2*B`. It equals its own text: `dim == "2*B"`."""

    __slots__ = ("depth", "names", "terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.text = _format_terms(terms)
        if len(self.text) > _MAX_WORKING_LENGTH:
            raise too_long()
        inner = [arg for factors in terms for atom in factors for arg in atom.args]
        self.depth: int = max([1 + getattr(arg, "depth", 0) for arg in inner], default=0)
        if self.depth > limits.MAX_DIM_DEPTH:
            raise too_deep()
        self.names: frozenset[str] = frozenset(
            name
            for factors in terms
            for atom in factors
            for name in (names_in(atom.args) if atom.function else [atom.text])
        )

    __add__ = _on_dims("add", lambda a, b: _add(a, b, 1))
    __radd__ = _on_dims("radd", lambda a, b: _add(a, b, 1))
    __sub__ = _on_dims("sub", lambda a, b: _add(a, b, -1))
    __rsub__ = _on_dims("rsub", lambda a, b: _add(b, a, -1))
    __mul__ = _on_dims("mul", lambda a, b: _multiply(a, b))
    __rmul__ = _on_dims("rmul", lambda a, b: _multiply(a, b))
    __floordiv__ = _on_dims("floordiv", lambda a, b: floor_divide(a, b))
    __rfloordiv__ = _on_dims("rfloordiv", lambda a, b: floor_divide(b, a))
    __mod__ = _on_dims("mod", lambda a, b: a - b * floor_divide(a, b))
    __rmod__ = _on_dims("rmod", lambda a, b: b - a * floor_divide(b, a))
    __truediv__ = _on_dims("truediv", None)
    __rtruediv__ = _on_dims("rtruediv", None)
    __rpow__ = _on_dims("rpow", None)

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int) and 0 <= exponent <= limits.MAX_RANK:
            return product([self] * exponent)
        return _on_dims("pow", None)(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return serving("dispatch").on_ufunc(self, ufunc, method, args, kwargs)

    def __neg__(self) -> DimLike:
        return _multiply(self, -1)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Dim):
            return self.text == other.text
        return self.text == other if isinstance(other, str) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text

    def _unknown(self, *_: object) -> NoReturn:
        raise SizeNotKnownError(
            f"the size of dim {self} is not known until the program is fed; compute with it using "
            "+, -, *, //, %, opdef.min_dim and opdef.max_dim, or use it as a number, as in `x / n` or `np.sqrt(n)`"
        )

    __bool__ = __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown


def too_long() -> ResourceExhaustedError:
    return ResourceExhaustedError(f"a dim expression may be at most {limits.MAX_DIM_LENGTH:,} characters long")


def too_deep() -> ResourceExhaustedError:
    return ResourceExhaustedError(f"a dim expression may be nested at most {limits.MAX_DIM_DEPTH} levels deep")


@functools.lru_cache(maxsize=4096)
def symbol(name: str) -> Dim:
    return Dim({(Atom(name),): 1})


def is_symbol(dim: DimLike) -> bool:
    return isinstance(dim, Dim) and dim.text in dim.names


def names_in(dims: Iterable[DimLike]) -> set[str]:
    return {name for dim in dims if isinstance(dim, Dim) for name in dim.names}


def product(dims: Iterable[DimLike]) -> DimLike:
    return math.prod(dims)


def floor_divide(a: DimLike, b: DimLike) -> DimLike:
    if isinstance(b, Dim):
        exact = _divide_exactly(a, b)
        return _apply("//", a, b) if exact is None else exact
    if b == 0:
        raise InvalidArgumentError(f"dim {a} is divided by zero")
    if isinstance(a, int):
        return a // b
    if b < 0:
        return floor_divide(-a, -b)
    whole = _from_terms({factors: count // b for factors, count in a.terms.items()})
    rest = a - b * whole
    if isinstance(rest, int):
        return whole
    for atom, count, others in _linear_atoms(rest, ("//",)):
        numerator, divisor = atom.args
        if count == 1 and isinstance(divisor, int):
            return whole + floor_divide(numerator + others * divisor, divisor * b)
    shared = math.gcd(b, *(count for factors, count in rest.terms.items() if factors))
    return whole + (floor_divide(rest // shared, b // shared) if shared > 1 else _apply("//", rest, b))


def min_dim(*dims: DimLike) -> DimLike:
    """The smallest of some dims, symbolic or not."""
    return _extremum("min", dims)


def max_dim(*dims: DimLike) -> DimLike:
    """The largest of some dims, symbolic or not."""
    return _extremum("max", dims)


def broadcast_dims(*dims: DimLike) -> DimLike:
    """The size that `dims` broadcast to. Any symbolic dim may still turn out to be 1."""
    parts = _flattened("broadcast", dims) - {1}
    ordered = sorted((dim for dim in parts if not _is_capped_one_of(dim, parts)), key=_print_order)
    if len(ordered) <= 1:
        return ordered[0] if ordered else 1
    fixed = [dim for dim in reversed(ordered) if provably_differ(dim, 1)]
    for dim in fixed[1:]:
        if provably_differ(dim, fixed[0]):
            raise InvalidArgumentError(f"sizes {dim} and {fixed[0]} do not broadcast")
    return fixed[0] if fixed else _apply("broadcast", *ordered)


def _is_capped_one_of(dim: DimLike, others: set[DimLike]) -> bool:
    """`min(N, 512)` is 1 whenever N is, so the two can only broadcast to N."""
    args = _operands_of("min", dim)
    return len(args) == 2 and any(isinstance(cap, int) and cap > 0 and x in others for cap, x in (args, args[::-1]))


FUNCTIONS: dict[str, Callable[..., DimLike]] = {
    "//": floor_divide,
    "min": min_dim,
    "max": max_dim,
    "broadcast": broadcast_dims,
}


def substitute(dim: DimLike, sizes: Mapping[str, DimLike]) -> DimLike:
    """`dim` with the names in `sizes` replaced; an int once none is left."""
    if isinstance(dim, int):
        return dim
    if dim.text in sizes:
        return sizes[dim.text]

    def value(atom: Atom) -> DimLike:
        if atom.function:
            return FUNCTIONS[atom.function](*(substitute(arg, sizes) for arg in atom.args))
        return sizes[atom.text] if atom.text in sizes else symbol(atom.text)

    return sum(count * product(map(value, factors)) for factors, count in dim.terms.items())


def provably_differ(a: DimLike, b: DimLike) -> bool:
    """Whether `a != b` for every size of their names. False means unknown, not equal."""
    if a == b:
        return False
    # Two names, or a name and a size, may be equal.
    if is_symbol(a) and (is_symbol(b) or (type(b) is int and 0 <= b <= limits.MAX_SIZE)):
        return False
    difference = a - b
    if isinstance(difference, int):
        return difference != 0
    low, high = bounds(difference)
    step = math.gcd(*(count for factors, count in difference.terms.items() if factors))
    return low > 0 or high < 0 or difference.terms.get((), 0) % step != 0


@functools.lru_cache(maxsize=4096)
def bounds(dim: DimLike) -> tuple[float, float]:
    """An interval that holds every value of `dim`."""
    if isinstance(dim, int):
        return dim, dim
    if 1 < _case_count(dim) <= _MAX_CASES:
        atom, count, others = _linear_atoms(dim, ("min", "max"))[0]
        pick = max if (atom.function == "max") == (count > 0) else min
        lows, highs = zip(*(bounds(count * arg + others) for arg in atom.args), strict=True)
        return pick(lows), pick(highs)
    low: float = 0
    high: float = 0
    for factors, count in dim.terms.items():
        term: tuple[float, float] = (count, count)
        for atom in factors:
            corners = [a * b if a and b else 0 for a in term for b in _atom_bounds(atom)]
            term = _widened(min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def _case_count(dim: DimLike) -> int:
    """How many expressions are left once every min and max in a sum is taken apart."""
    atoms = [factors[0] for factors in _terms(dim) if len(factors) == 1 and factors[0].function in ("min", "max")]
    return math.prod(sum(map(_case_count, atom.args)) for atom in atoms)


def _widened(low: float, high: float) -> tuple[float, float]:
    """An integer too large for a float could not be added to infinity."""
    most = _MAX_WORKING_NUMBER
    return -math.inf if low < -most else min(low, most), math.inf if high > most else max(high, -most)


def _atom_bounds(atom: Atom) -> tuple[float, float]:
    if atom.function in (None, "broadcast"):
        return 0, math.inf
    lows, highs = zip(*map(bounds, atom.args), strict=True)
    if atom.function == "//":
        return (0 if min(lows) >= 0 else -math.inf), math.inf
    pick = min if atom.function == "min" else max
    return pick(lows), pick(highs)


def _terms(dim: DimLike) -> Terms:
    return dim.terms if isinstance(dim, Dim) else {(): dim}


def _from_terms(terms: Terms) -> DimLike:
    kept = {factors: count for factors, count in terms.items() if count}
    if len(kept) > limits.MAX_DIM_TERMS:
        raise ResourceExhaustedError(f"a dim expression may have at most {limits.MAX_DIM_TERMS} terms")
    _check_numbers(kept.values())
    return Dim(kept) if any(kept) else kept.get((), 0)


def _check_numbers(dims: Iterable[DimLike]) -> None:
    if any(isinstance(dim, int) and abs(dim) > _MAX_WORKING_NUMBER for dim in dims):
        raise ResourceExhaustedError("a number in a dim expression may be at most 2**256")


def _add(a: DimLike, b: DimLike, sign: int) -> DimLike:
    total = dict(_terms(a))
    for factors, count in _terms(b).items():
        total[factors] = total.get(factors, 0) + sign * count
    return _from_terms(total)


def _multiply(a: DimLike, b: DimLike) -> DimLike:
    total: Terms = {}
    for left, left_count in _terms(a).items():
        for right, right_count in _terms(b).items():
            factors = tuple(sorted(left + right, key=lambda atom: atom.text))
            total[factors] = total.get(factors, 0) + left_count * right_count
    return _from_terms(total)


def _divide_exactly(a: DimLike, b: Dim) -> DimLike | None:
    """`a / b` by polynomial long division, or None where it leaves a remainder."""

    def leading(dim: DimLike) -> tuple[tuple[Atom, ...], int]:
        return min(_terms(dim).items(), key=_term_order)

    divisor, divisor_count = leading(b)
    quotient: DimLike = 0
    while a != 0:
        factors, count = leading(a)
        if count % divisor_count or any(factors.count(x) < divisor.count(x) for x in divisor):
            return None
        remaining = list(factors)
        for atom in divisor:
            remaining.remove(atom)
        step = _from_terms({tuple(remaining): count // divisor_count})
        quotient, a = quotient + step, a - step * b
    return quotient


def _linear_atoms(dim: DimLike, functions: tuple[str, ...]) -> list[tuple[Atom, int, DimLike]]:
    """Each way to write `dim` as `count * atom + others`, with an atom of one of `functions`."""
    terms = _terms(dim)
    return [
        (factors[0], count, _from_terms({**terms, factors: 0}))
        for factors, count in sorted(terms.items(), key=_term_order)
        if len(factors) == 1 and factors[0].function in functions
    ]


def _flattened(function: str, dims: tuple[Any, ...]) -> set[DimLike]:
    """The arguments of a function, with those of the same function inside them brought out."""
    if not dims or not all(isinstance(dim, Dim | numbers.Integral) for dim in dims):
        raise InvalidArgumentError(f"{function}_dim takes integers and the dims of variables, not {dims!r}")
    parts = {part for dim in dims for part in _operands_of(function, dim if isinstance(dim, Dim) else int(dim))}
    if len(parts) > limits.MAX_DIM_ARGUMENTS:
        raise ResourceExhaustedError(f"{function}() may have at most {limits.MAX_DIM_ARGUMENTS} arguments in a dim")
    return parts


def _operands_of(function: str, dim: DimLike) -> tuple[DimLike, ...]:
    if isinstance(dim, Dim) and _case_count(dim) <= _MAX_CASES:
        for atom, count, others in _linear_atoms(dim, (function,)):
            if count == 1 and (others == 0 or function != "broadcast"):
                return tuple(part for arg in atom.args for part in _operands_of(function, arg + others))
    return (dim,)


def _extremum(function: str, dims: tuple[DimLike, ...]) -> DimLike:
    if set(map(type, dims)) == {int}:
        return (max if function == "max" else min)(dims)
    sign = 1 if function == "max" else -1
    kept: list[DimLike] = []
    parts = _flattened(function, dims)
    for dim in sorted(parts, key=_print_order):
        if not any(bounds(sign * (other - dim))[0] >= 0 for other in kept):
            kept = [other for other in kept if bounds(sign * (dim - other))[0] < 0] + [dim]
    return kept[0] if len(kept) == 1 else _apply(function, *kept)


def _apply(function: str, *args: DimLike) -> Dim:
    _check_numbers(args)
    if function == "//":
        text = " // ".join(f"({arg})" if any(mark in str(arg) for mark in " *-") else str(arg) for arg in args)
    else:
        text = f"{function}({', '.join(map(str, args))})"
    return Dim({(Atom(text, function, args),): 1})


def _print_order(dim: DimLike) -> tuple[bool, str]:
    return isinstance(dim, int), str(dim)


def _term_order(term: tuple[tuple[Atom, ...], int]) -> tuple[int, list[str]]:
    return -len(term[0]), [atom.text for atom in term[0]]


def _format_terms(terms: Terms) -> str:
    text = ""
    for factors, count in sorted(terms.items(), key=lambda term: (term[1] < 0, _term_order(term))):
        alone = len(factors) == 1 and (count == 1 or (count == -1 and bool(text)))
        parts = [f"({atom.text})" if atom.function == "//" and not alone else atom.text for atom in factors]
        if abs(count) != 1 or not factors:
            parts.insert(0, str(abs(count)))
        sign = (" - " if text else "-") if count < 0 else (" + " if text else "")
        text += sign + "*".join(parts)
    return text
