"""Shape patterns such as "... N N": parsing them, matching inputs, and building output shapes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from opdef.core.dim_parser import parse_dim
from opdef.core.dims import Dim, DimLike, is_symbol, names_in, provably_differ, substitute, symbol
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import Shape, broadcast_shapes, format_shape, unify_dims, unify_shapes

BATCH = "..."
LATE = "?"
"""In front of the name of a dim that only a kernel's result tells."""


@dataclass(frozen=True)
class Pattern:
    """Core dims before and after at most one run, which is the batch (`...`) or named (`*S`)."""

    tokens: tuple[str, ...]
    before: Shape
    run: str | None
    after: Shape
    optional: frozenset[str]
    """Names marked `N?`, which an input of too low a rank leaves out, as in `numpy.matmul`."""
    from_values: frozenset[str] = frozenset()
    """Names that no input binds, as the kernel's result gives them their sizes."""

    @property
    def core(self) -> Shape:
        return self.before + self.after

    @property
    def is_batched(self) -> bool:
        return self.run == BATCH

    @property
    def bound_names(self) -> set[str]:
        """The names that get a size when an input is matched."""
        return {str(dim) for dim in self.core if is_symbol(dim)} | ({self.run} if self.run else set())

    @property
    def used_names(self) -> set[str]:
        return (names_in(self.core) | self.bound_names) - self.from_values

    def __str__(self) -> str:
        return format_shape(self.tokens)


def parse_pattern(text: str) -> Pattern:
    tokens = _split(text)
    if any(token.startswith("[") or token.endswith(",") for token in tokens):
        raise InvalidArgumentError(f"the dims of a pattern are set apart by spaces, as in '... N N', not {text!r}")
    before: list[DimLike] = []
    after: list[DimLike] = []
    run = None
    for position, token in enumerate(tokens):
        if token == BATCH and position > 0:
            raise InvalidArgumentError(f"in pattern {text!r}, '...' must come first; use *S elsewhere")
        if token == BATCH or (token.startswith("*") and token[1:].isidentifier()):
            if run:
                raise InvalidArgumentError(f"pattern {text!r} has two runs of dims, {run} and {token}")
            run = token
            continue
        dim = parse_dim(token[:-1] if re.fullmatch(r"[^\W\d]\w*\?", token) else token)
        if isinstance(dim, int) and dim < 0:
            raise InvalidArgumentError(f"pattern {text!r} has the negative dim {dim}; use a name")
        (after if run else before).append(dim)
    optional = frozenset(token[:-1] for token in tokens if token.endswith("?"))
    return Pattern(tokens, tuple(before), run, tuple(after), optional)


def _split(text: str) -> tuple[str, ...]:
    """Split at spaces, but not inside parentheses nor around an operator."""
    tokens: list[str] = []
    for word in text.split():
        last = tokens[-1] if tokens else ""
        unfinished = last.count("(") > last.count(")") or last.endswith(("+", "-", "*", "/", "%"))
        if last and (unfinished or word in ("+", "-", "*", "//", "%")):
            tokens[-1] = f"{last} {word}"
        else:
            tokens.append(word)
    return tuple(tokens)


@dataclass
class Bindings:
    """What the names of an op's patterns stand for in one call."""

    sizes: dict[str, DimLike] = field(default_factory=dict)
    runs: dict[str, Shape] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)

    def match(self, pattern: Pattern, shape: Shape) -> None:
        """Bind the pattern's names to `shape`, or raise the reason why it does not fit."""
        before, after = pattern.before, pattern.after
        if pattern.optional and len(shape) < len(before) + len(after):
            self.absent |= pattern.optional
            before, after = self._present(before), self._present(after)
        rank = len(before) + len(after)
        if len(shape) < rank or (len(shape) > rank and not pattern.run):
            needed = f"at least {rank}" if pattern.run else rank
            raise InvalidArgumentError(f"its rank is {len(shape)}, not {needed}")
        end = len(shape) - len(after)
        if rank:
            for wanted, size in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
                self._match_dim(wanted, size)
        if pattern.run:
            self._match_run(pattern.run, shape[len(before) : end])

    def shape_of(self, pattern: Pattern) -> Shape:
        run = self.runs.get(pattern.run, ()) if pattern.run else ()
        if not pattern.before and not pattern.after:
            return run
        sizes = self.sizes | {name: symbol(LATE + name) for name in pattern.from_values}
        before, after = (
            tuple(substitute(dim, sizes) for dim in self._present(dims)) for dims in (pattern.before, pattern.after)
        )
        return before + run + after

    def _present(self, dims: Shape) -> Shape:
        return tuple(dim for dim in dims if str(dim) not in self.absent)

    def _match_dim(self, wanted: DimLike, size: DimLike) -> None:
        if isinstance(wanted, Dim) and is_symbol(wanted):
            known = self.sizes.get(wanted.text, size)
            unified = unify_dims(known, size)
            if unified is None:
                raise InvalidArgumentError(f"{wanted} is {known}, then {size}")
            self.sizes[wanted.text] = unified
        elif provably_differ(expected := substitute(wanted, self.sizes), size):
            raise InvalidArgumentError(f"{size} is not {expected}")

    def _match_run(self, name: str, dims: Shape) -> None:
        known = self.runs.get(name, dims)
        if name == BATCH:
            try:
                self.runs[name] = broadcast_shapes(known, dims)
            except InvalidArgumentError:
                raise InvalidArgumentError(f"{format_shape(known)} and {format_shape(dims)} do not broadcast") from None
            return
        unified = unify_shapes(known, dims)
        if unified is None:
            raise InvalidArgumentError(f"{name} is {format_shape(known)}, then {format_shape(dims)}")
        self.runs[name] = unified
