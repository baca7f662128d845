"""The subscripts of `einsum`: reading them, and matching them to shapes."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from opdef import InvalidArgumentError
from opdef.extend import DimLike, Shape, broadcast_shapes, format_shape, unify_shapes

ELLIPSIS = "..."
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class Equation(NamedTuple):
    """Subscripts in full: the output is explicit, and each dim of an ellipsis has a letter of its own."""

    inputs: tuple[str, ...]
    output: str
    sizes: dict[str, DimLike]
    """For each letter, after broadcasting."""

    def shape_of(self, letters: str) -> tuple[Any, ...]:
        return tuple(self.sizes[letter] for letter in letters)


def distinct(letters: str) -> str:
    return "".join(dict.fromkeys(letters))


def read_equation(subscripts: str, shapes: Sequence[Shape]) -> Equation:
    terms, output = _split(subscripts, len(shapes))
    hidden = [_ellipsis_rank(position, *pair) for position, pair in enumerate(zip(terms, shapes, strict=True))]
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    if max(hidden) > len(spare):
        raise InvalidArgumentError(f"at most {len(string.ascii_letters)} dims can be told apart, '...' included")
    batch = spare[: max(hidden)]
    if batch and ELLIPSIS not in output:
        raise InvalidArgumentError(f"the output of {subscripts!r} needs '...' for the dims that it stands for")
    inputs = tuple(term.replace(ELLIPSIS, batch[len(batch) - rank :]) for term, rank in zip(terms, hidden, strict=True))
    return Equation(inputs, output.replace(ELLIPSIS, batch), _sizes(inputs, shapes, batch))


def _split(subscripts: str, count: int) -> tuple[list[str], str]:
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in (*terms, output):
        if not _TERM.fullmatch(term):
            raise InvalidArgumentError(f"in {subscripts!r}, {term!r} is not letters with at most one '...'")
    if len(terms) != count:
        raise InvalidArgumentError(f"{subscripts!r} describes {len(terms)} operand(s), but it was given {count}")
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        return terms, ELLIPSIS + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    for letter in filter(str.isalpha, output):
        if output.count(letter) > 1 or letter not in uses:
            fault = "repeats it" if letter in uses else "is alone in having it"
            raise InvalidArgumentError(f"in {subscripts!r}, {letter!r} cannot be an index: the output {fault}")
    return terms, output


def _ellipsis_rank(position: int, term: str, shape: Shape) -> int:
    rank = len(shape) - len(term.replace(ELLIPSIS, ""))
    if rank < 0 or (rank and ELLIPSIS not in term):
        raise InvalidArgumentError(f"operand {position} has shape {format_shape(shape)}, which does not fit {term!r}")
    return rank


def _sizes(inputs: Sequence[str], shapes: Sequence[Shape], batch: str) -> dict[str, DimLike]:
    """A size of 1 broadcasts between operands, but not within one."""
    sizes: dict[str, DimLike] = {}
    for position, (letters, shape) in enumerate(zip(inputs, shapes, strict=True)):
        own: dict[str, DimLike] = {}
        subject = f"operand {position} has shape {format_shape(shape)}"
        for letter, size in zip(letters, shape, strict=True):
            unified = unify_shapes((own.get(letter, size),), (size,))
            if unified is None:
                raise InvalidArgumentError(f"{subject}, but its dims with the index {letter!r} must be equal")
            (own[letter],) = unified
        for letter, size in own.items():
            try:
                (sizes[letter],) = broadcast_shapes((sizes.get(letter, 1),), (size,))
            except InvalidArgumentError:
                index = "a dim of '...'" if letter in batch else f"index {letter!r}"
                raise InvalidArgumentError(f"{subject}, but {index} is {sizes[letter]}, then {size}") from None
    return sizes
