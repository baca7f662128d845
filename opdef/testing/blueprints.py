"""Blueprints for calls: an ordinary one, and others that each differ from it in one respect."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opdef.core.dims import is_symbol, substitute
from opdef.core.domains import POSITIVE
from opdef.core.dtypes import UNSIGNED, DType, as_dtypes
from opdef.core.patterns import Pattern
from opdef.core.schema import OpSchema
from opdef.core.slots import Input, Slots
from opdef.testing.attr_values import values_of
from opdef.testing.calls import Call, Values, is_batched, seeded_draw

_PREFERRED = as_dtypes(["float64", "complex128", "float32", "complex64", "float16", "bfloat16", "int64", "int32"])
_SIZES = (3, 4, 5, 2)
_RUNS = ((2, 3, 4), (3, 4), (4,), (3, 3), (2, 3, 4, 4))
_MOST_ATTR_GUESSES = 24


def ordinary_dtype(dtypes: Iterable[DType]) -> DType:
    """The one in which an op is tested most closely: where it can, one in which finite differences are sharp."""
    return min(dtypes, key=lambda dtype: _PREFERRED.index(dtype) if dtype in _PREFERRED else len(_PREFERRED))


@dataclasses.dataclass(frozen=True)
class Blueprint:
    schema: OpSchema
    attrs: Mapping[str, Any]
    sizes: Mapping[str, int]
    run: tuple[int, ...]
    """The dims of each `*S`, and of each input with no pattern."""
    batch: tuple[int, ...]
    dtype: DType | None = None
    """For each input that accepts it."""
    dtypes: Mapping[str, DType] = dataclasses.field(default_factory=dict)
    batches: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    counts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """How many tensors an optional or variadic input gets."""
    vectors: frozenset[str] = frozenset()
    """The inputs that leave out their `N?` dims."""

    def but(self, **changes: Any) -> Blueprint:
        return dataclasses.replace(self, **changes)

    def shape_of(self, slot: Input) -> tuple[Any, ...]:
        pattern = slot.pattern
        if pattern is None:
            return self.run
        if slot.name in self.vectors:
            return tuple(substitute(dim, self.sizes) for dim in pattern.core if str(dim) not in pattern.optional)
        run = self.batches.get(slot.name, self.batch) if pattern.is_batched else self.run if pattern.run else ()
        return tuple(substitute(dim, self.sizes) for dim in pattern.before + run + pattern.after)

    def dtype_of(self, slot: Input) -> DType:
        if slot.dtype:
            return slot.dtype.derive(self.dtype_of(self.schema.inputs[self.schema.input_index(slot.dtype.source_name)]))
        usual = self.dtype if self.dtype is not None and self.dtype in slot.dtypes else ordinary_dtype(slot.dtypes)
        return self.dtypes.get(slot.name, usual)

    def outline(self) -> Call:
        """The call with zeros that take no memory, for asking about its shapes."""
        inputs = tuple(
            (np.broadcast_to(np.zeros((), self.dtype_of(slot)), self.shape_of(slot)),) * self._count(slot)
            for slot in self.schema.inputs
        )
        return Call(self.schema, inputs, dict(self.attrs), 0)

    def _count(self, slot: Input) -> int:
        return 0 if slot.is_body else self.counts.get(slot.name, 2 if slot.variadic else 1)

    def make(self, seed: int) -> Call | None:
        """None if a pattern such as "N - 2" would give a negative size."""
        if any(size < 0 for slot in self.schema.inputs for size in self.shape_of(slot)):
            return None
        return Call(self.schema, self._draw(seed), dict(self.attrs), seed, redraw=self._draw)

    def _draw(self, seed: int) -> Slots[Values]:
        # A negative float has no defined value in an unsigned dtype.
        unsigned = any(isinstance(value, np.dtype) and value in UNSIGNED for value in self.attrs.values())
        inputs = []
        for slot in self.schema.inputs:
            shape = self.shape_of(slot)
            draw = seeded_draw(self.dtype_of(slot), seed, f"{slot.name} {shape} {self.attrs}")
            domain = slot.domain or (POSITIVE if unsigned else None)
            inputs.append(tuple(draw(*shape, domain=domain) for _ in range(self._count(slot))))
        return tuple(inputs)


def ordinary_blueprints(schema: OpSchema) -> Iterator[Blueprint]:
    """Guesses at an ordinary call, best first. Sizes differ where they may, which shows up a mixed-up dim."""
    patterns = _patterns(schema)
    names = list(dict.fromkeys(str(dim) for pattern in patterns for dim in pattern.core if is_symbol(dim)))
    choices = [values_of(attr) if attr.required else [attr.default] for attr in schema.attrs.values()]
    all_sizes = [dict(zip(names, itertools.cycle(sizes))) for sizes in (_SIZES, _SIZES[::-1], (4,))]
    left_out = {slot.name: 0 for slot in schema.inputs if slot.optional and not slot.is_body}
    for values in itertools.islice(itertools.product(*choices), _MOST_ATTR_GUESSES):
        attrs = dict(zip(schema.attrs, values, strict=True))
        for counts, sizes, run in itertools.product(
            [{}, left_out] if left_out else [{}], all_sizes if names else [{}], _RUNS if _has_run(schema) else [()]
        ):
            yield Blueprint(schema, attrs, sizes, run, (2,) if names else (7,), counts=counts)


def other_shapes(base: Blueprint) -> Iterator[Blueprint]:
    slots = base.schema.inputs
    batched = [slot.name for slot in slots if is_batched(slot)]
    for batch in ((), (3, 2), (1,), (0,)) if batched else ():
        yield base.but(batch=batch)
    for name in batched if len(batched) > 1 else ():
        yield base.but(batch=(2, 3, 2), batches={name: (3, 1)})
    for run in ((), (4,), (3, 3), (1,) * len(base.run), (0, *base.run[1:]), (*base.run[:-1], 0)):
        if _has_run(base.schema):
            yield base.but(run=run)
    for name, size in itertools.product(base.sizes, (0, 1)):
        yield base.but(sizes={**base.sizes, name: size})
    for size in (0, 1, 6):
        yield base.but(sizes=dict.fromkeys(base.sizes, size))
    yield base.but(sizes=dict(zip(base.sizes, reversed(list(base.sizes.values())), strict=True)))
    shrinking = [slot.name for slot in slots if slot.pattern and slot.pattern.optional]
    for names in [*([name] for name in shrinking), shrinking]:
        yield base.but(vectors=frozenset(names))
    for slot in slots:
        for count in [0, 1] * slot.optional + [1, 3] * slot.variadic:
            yield base.but(counts={**base.counts, slot.name: count})
    yield base.but(counts={slot.name: 0 for slot in slots if slot.optional})


def other_dtypes(base: Blueprint) -> Iterator[Blueprint]:
    """Each dtype of each group of inputs that must agree, then mixtures for an op that promotes."""
    schema = base.schema
    for group in schema.dtype_groups:
        first = schema.inputs[group[0]]
        for dtype in () if first.dtype or first.shape_only else first.dtypes:
            if schema.key_input in group:
                yield base.but(dtype=dtype)
            else:
                yield base.but(dtypes={schema.inputs[index].name: dtype for index in group})
    promoted = [schema.inputs[index] for index in schema.promoted_inputs]
    for slot in promoted if len(promoted) > 1 else ():
        for dtype in as_dtypes(["complex128", "float32", "int32"]):
            if dtype in slot.dtypes:
                yield base.but(dtypes={slot.name: dtype})


def _patterns(schema: OpSchema) -> list[Pattern]:
    return [slot.pattern for slot in schema.inputs if slot.pattern]


def _has_run(schema: OpSchema) -> bool:
    tensors = [slot for slot in schema.inputs if not slot.is_body]
    return any(slot.pattern is None or (slot.pattern.run and not is_batched(slot)) for slot in tensors)
