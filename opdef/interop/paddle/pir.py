"""Paddle 3's JSON, turned into the legacy graph that does the same, so that one table reads both."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opdef.core import limits
from opdef.core.dtypes import FLOATING, NAMES
from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.files.json_format.text import JsonSyntaxError, parse_json
from opdef.interop.paddle.codes import DTYPES
from opdef.interop.paddle.graph import LegacyGraph, LegacyOp, Reference
from opdef.interop.paddle.pir_names import ROWS, UNUSED, Row
from opdef.interop.paddle.rules import reading_of
from opdef.interop.paddle.table import READINGS
from opdef.interop.reading import Reading

# The release that writes each version. The layouts differ only in the widths of some attrs.
_RELEASES = {1: 3_000_000, 2: 3_001_000, 3: 3_002_000, 4: 3_003_000}
_CODES = {"Undefined(ALL_DTYPE)": -1} | {NAMES[dtype]: code for code, dtype in DTYPES.items()}
_ELEMENTS = {
    f"0.t_{name}": DTYPES[code]
    for name, code in zip(
        ["bool", "i16", "i32", "i64", "f16", "f32", "f64", "ui8", "i8", "bf16", "c64", "c128"], DTYPES, strict=True
    )
}
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_BOOKKEEPING = {"place", "struct_name", "stop_gradient", "persistable", "op_callstack", "origin_id", "chunk_id"}
# An op whose name ends in _ overwrites its first input, but for these.
_OVERWRITTEN = {"assign_out_": 1, "batch_norm_": None, "share_data_": None}
_ABSENT = 0


class _Op(NamedTuple):
    type: str
    attrs: dict[str, Any]
    inputs: list[int]
    outputs: list[tuple[int, Any]]
    """Each one's number and type."""
    blocks: list[_Block]
    place: str

    @property
    def overwritten(self) -> int | None:
        at = _OVERWRITTEN.get(self.type, 0) if self.type.endswith("_") else None
        return self.inputs[at] if at is not None and at < len(self.inputs) else None


class _Block(NamedTuple):
    arguments: list[tuple[int, Any]]
    ops: list[_Op]

    def all_ops(self) -> Iterator[_Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.all_ops()


def parse_pir(data: bytes) -> LegacyGraph:
    # Every op has one such key, and counting is much faster than parsing.
    limits.check_op_count(data.count(b'"O":'))
    try:
        document = parse_json(data)
    except JsonSyntaxError as error:
        raise InvalidArgumentError(error.message) from None
    match document:
        case {"base_code": {"version": int(version)}} if version not in _RELEASES:
            raise UnimplementedError(
                f"this Paddle 3 graph has version {version}, but opdef reads versions 1 to {max(_RELEASES)}"
            )
        case {"base_code": {"version": int(version)}, "program": {"regions": [region]}}:
            return _Translation(_block(region, ""), _RELEASES[version]).graph
    return _damaged("the top", "it needs base_code.version and one region in program.regions")


def _damaged(place: str, why: str) -> NoReturn:
    raise InvalidArgumentError(f"the Paddle 3 graph is damaged at {place}: {why}")


def _block(region: Any, prefix: str) -> _Block:
    match region:
        case {"blocks": [{"args": list(arguments), "ops": list(ops)}]}:
            parsed = [_op(op, f"{prefix}ops[{at}]") for at, op in enumerate(ops)]
            return _Block([_typed(one, "#", f"{prefix}args") for one in arguments], parsed)
    _damaged(f"{prefix}blocks", "a region has one block, with args and ops")


def _op(op: Any, place: str) -> _Op:
    match op:
        case {"#": "p", "A": [_, _, _, str(name)], "O": output}:
            return _Op("parameter", {"name": name}, [], [_typed(output, "%", place)], [], place)
        case {"#": str(kind), "A": list(attrs), "I": list(inputs), "O": list(outputs)}:
            if not isinstance(regions := op.get("regions", []), list):
                _damaged(place, "its regions are not a list")
            dialect, _, name = kind.rpartition(".")
            return _Op(
                f"builtin.{name}" if dialect == "0" else name,
                {name: value for name, value in (_attr(one, place) for one in attrs) if name not in _BOOKKEEPING},
                [_typed(one, "%", place)[0] for one in inputs],
                [_typed(one, "%", place) for one in outputs],
                [_block(region, f"{place}.regions[{at}].") for at, region in enumerate(regions)],
                place,
            )
    _damaged(place, 'an op has a name in "#", and the lists "A", "I" and "O"')


def _typed(value: Any, key: str, place: str) -> tuple[int, Any]:
    if not isinstance(value, dict) or not isinstance(value.get(key), int):
        _damaged(place, f'a value has its number in "{key}"')
    return value[key], value.get("TT")


def _attr(attr: Any, place: str) -> tuple[str, Any]:
    match attr:
        case {"N": str(name), "AT": value}:
            return name, _attr_value(value)
    _damaged(place, 'an attr has its name in "N" and its value in "AT"')


def _attr_value(value: Any) -> Any:
    match value:
        case {"#": "0.a_array", "D": list(items)}:
            return tuple(map(_attr_value, items))
        case {"#": "1.a_intarray", "D": list(items)} if all(map(_is_long, items)):
            return tuple(items)
        case {"#": "1.a_dtype", "D": str(name)}:
            return _CODES.get(name, Reference(name))
        case {"VD": str(word)} if word in _NOT_FINITE:
            return _NOT_FINITE[word]
        case {"D": plain} if isinstance(plain, bool | float | str) or _is_long(plain):
            return plain
    return Reference("an unknown kind of value")


def _is_long(value: Any) -> bool:
    return type(value) is int and -limits.MAX_SIZE - 1 <= value <= limits.MAX_SIZE


def _meta(kind: Any) -> TensorMeta | None:
    match kind:
        case {"#": "0.t_dtensor", "D": [{"#": str(element)}, list(dims), *_]}:
            if element in _ELEMENTS and all(map(_is_long, dims)):
                return TensorMeta(tuple(max(dim, UNKNOWN) for dim in dims), _ELEMENTS[element])
    return None


class _Translation:
    """Each value becomes a variable, or a list of them. An op that works in place writes its input's variable again."""

    def __init__(self, main: _Block, version: int) -> None:
        everything = list(main.all_ops())
        self.graph = LegacyGraph([], version=version)
        self._names: dict[int, list[str]] = {_ABSENT: []}
        self._lists: set[int] = set()
        self._constants: dict[int, list[Any]] = {}
        self._overwritten = {op.overwritten for op in everything}
        self._given = {op.attrs["name"] for op in everything if isinstance(op.attrs.get("name"), str)}
        """The names of feeds, weights and fetches."""
        self._taken = set(self._given)
        self._reads = 0
        self._columns = itertools.count()
        self._unread: set[str] = set()
        """Constants that no op has taken as a tensor."""
        self._add_block(main)
        limits.check_op_count(sum(map(len, self.graph.blocks)))
        self.graph.weights = sorted(set(self.graph.weights))
        for ops in self.graph.blocks:
            ops[:] = [op for op in ops if self._unread.isdisjoint(op.outputs.get("Out", ()))]

    def _add_block(self, block: _Block, targets: list[str] | None = None) -> int:
        """`targets` are the variables that get what the block yields."""
        number, ops = len(self.graph.blocks), list[LegacyOp]()
        self.graph.blocks.append(ops)
        for op in block.ops:
            if op.type == "yield" and targets is not None and op is block.ops[-1]:
                ops += self._assignments(op, targets)
            else:
                ops += self._translated(op)
        if targets and (not block.ops or block.ops[-1].type != "yield"):
            _damaged(f"block {number}", "it does not end by yielding its results")
        return number

    def _translated(self, op: _Op) -> list[LegacyOp]:
        match op:
            case _Op("parameter" | "data" | "feed", {"name": str(name)}, [], [(number, kind)]):
                self._names[number] = [name]
                if (meta := _meta(kind)) is None:
                    raise UnimplementedError(f"{name!r} is not a dense tensor of a supported element type")
                self.graph.declared[name] = meta
                if op.type != "parameter":
                    return [LegacyOp("feed", {}, {"Out": [name]}, {"col": next(self._columns)}, op.place)]
                self.graph.weights += [] if name.endswith("__non_persistable") else [name]
                return []
            case _Op("fetch", {"name": str(name), "col": column}, [number]):
                copy = LegacyOp("assign", {"X": self._read(number, op)}, {"Out": [name]}, {}, op.place)
                return [copy, LegacyOp("fetch", {"X": [name]}, {}, {"col": column}, op.place)]
            case _Op("builtin.combine", _, parts, [(number, _)]):
                self._names[number] = [self._tensor(one, op) for one in parts]
                self._lists.add(number)
                return []
            case _Op("builtin.split", _, [number], outputs) if len(self._read(number, op)) == len(outputs):
                self._names |= {one: [name] for (one, _), name in zip(outputs, self._names[number], strict=True)}
                return []
            case _Op("builtin.slice", {"index": int(at)}, [number], [(one, _)]):
                self._names[one] = self._read(number, op)[at : at + 1]
                return []
            case _Op("if", _, [flag], _, [if_true, if_false]):
                inputs, results = {"Cond": self._read(flag, op)}, [self._define(op, *one)[0] for one in op.outputs]
                blocks = {
                    "sub_block": self._add_block(if_true, results),
                    "else_block": self._add_block(if_false, results),
                }
                return [LegacyOp("conditional_block", inputs, {}, {"is_scalar_condition": True, **blocks}, op.place)]
            case _Op("while", _, [_, *carries], outputs, [body]) if len(carries) == len(outputs) == len(body.arguments):
                state = [self._unique("condition"), *(self._define(op, *one)[0] for one in body.arguments)]
                start = self._assignments(op, state, at_once=False)
                attrs = {"sub_block": self._add_block(body, state)}
                self._names |= {one: [name] for (one, _), name in zip(outputs, state[1:], strict=True)}
                return [*start, LegacyOp("while", {"Condition": state[:1]}, {}, attrs, op.place)]
        return [self._by_table(op)]

    def _assignments(self, op: _Op, targets: list[str], at_once: bool = True) -> list[LegacyOp]:
        """Give the op's inputs to the targets. `at_once` is for inputs that may be targets too."""
        if len(op.inputs) != len(targets):
            _damaged(op.place, f"it hands on {len(op.inputs)} values, not {len(targets)}")
        moves = [(self._tensor(one, op), target) for one, target in zip(op.inputs, targets, strict=True)]
        moves = [(source, target) for source, target in moves if source != target]
        if at_once:
            spares = [self._unique(target) for _, target in moves]
            sources, changed = [source for source, _ in moves], [target for _, target in moves]
            moves = list(zip([*sources, *spares], [*spares, *changed], strict=True))
        return [LegacyOp("assign", {"X": [source]}, {"Out": [target]}, {}, op.place) for source, target in moves]

    def _by_table(self, op: _Op) -> LegacyOp:
        full_name = op.type if "." in op.type else f"pd_op.{op.type}"
        if reading := reading_of(full_name):  # A user's entry, which takes the op as it is.
            row: Row | None = Row(full_name, None, None, {}, {})
        elif row := ROWS.get(op.type) or ROWS.get(op.type.removesuffix("_")):
            reading = READINGS[row.legacy]
        if row is None or reading is None or op.blocks:
            inputs = {"X": [name for number in op.inputs for name in self._read(number, op)]}
            outputs = [name for at in range(len(op.outputs)) for name in self._output(op, at)]
            return LegacyOp(full_name, inputs, {"Out": outputs}, {}, op.place)
        attrs = {**row.attrs, **{row.renamed.get(name, name): value for name, value in op.attrs.items()}}
        legacy = LegacyOp(row.legacy, {}, {}, attrs, op.place)
        for number, choices in zip(op.inputs, _then_numbered(row.inputs or reading.inputs), strict=False):
            if number != _ABSENT and choices != UNUSED:
                self._pass(op, number, choices.split("|"), legacy, reading)
        for at, slot in zip(range(len(op.outputs)), _then_numbered(row.outputs or reading.outputs), strict=False):
            legacy.outputs[slot] = self._output(op, at)
        is_settled = op.outputs and not op.overwritten and op.outputs[0][0] not in self._overwritten
        if is_settled and (values := _constant(legacy)) is not None:
            self._constants[op.outputs[0][0]] = values
            self._unread.update(legacy.outputs["Out"])
        return legacy

    def _output(self, op: _Op, at: int) -> list[str]:
        number, kind = op.outputs[at]
        if at or not op.overwritten:
            return self._define(op, number, kind)
        names = self._read(op.overwritten, op)
        if number != _ABSENT:
            self._names[number] = names
        # A variable's declaration is of its last value, and `cast_` or `reshape_` changes it.
        if (meta := _meta(kind)) and self._given.isdisjoint(names):
            self.graph.declared |= dict.fromkeys(names, meta)
        return names

    def _pass(self, op: _Op, number: int, choices: list[str], legacy: LegacyOp, reading: Reading) -> None:
        values = self._constants.get(number)
        if values is not None and choices[0] in reading.attrs:
            annotation = reading.attrs[choices[0]][0]
            is_single = annotation in (int, float) and len(values) == 1
            whole = is_single and annotation is int and float(values[0]).is_integer()
            legacy.attrs[choices[0]] = int(values[0]) if whole else values[0] if is_single else tuple(values)
        else:
            slots = [choice for choice in choices if choice in reading.inputs] or choices
            legacy.inputs[slots[-1 if number in self._lists else 0]] = self._read(number, op)

    def _read(self, number: int, op: _Op) -> list[str]:
        if number not in self._names:
            _damaged(op.place, f"it reads value {number}, which no earlier op gives")
        # A short file can pass one long list to many ops.
        self._reads += len(self._names[number])
        if self._reads > limits.MAX_JSON_CONTAINERS:
            raise ResourceExhaustedError(f"its ops may have at most {limits.MAX_JSON_CONTAINERS:,} inputs in all")
        self._unread.difference_update(self._names[number])
        return self._names[number]

    def _tensor(self, number: int, op: _Op) -> str:
        if len(names := self._read(number, op)) != 1:
            _damaged(op.place, f"value {number} is not one tensor")
        return names[0]

    def _define(self, op: _Op, number: int, kind: Any) -> list[str]:
        match kind:
            case {"#": "0.t_vec", "D": [_, *_] as kinds}:
                self._lists.add(number)
            case _:
                kinds = [kind]
        stem = f"{op.type.removesuffix('_')}_{abs(number)}"
        names = [self._unique(f"{stem}.{at}" if number in self._lists else stem) for at in range(len(kinds))]
        self.graph.declared |= {name: meta for name, one in zip(names, kinds, strict=True) if (meta := _meta(one))}
        if number != _ABSENT:
            self._names[number] = names
        return names

    def _unique(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name


def _then_numbered(slots: Collection[str]) -> Iterator[str]:
    return itertools.chain(slots, (f"#{at}" for at in itertools.count(len(slots))))


def _constant(op: LegacyOp) -> list[Any] | None:
    """The few numbers of an op that only makes what used to be an attr."""
    match op.type, op.attrs:
        case "assign_value", {"shape": (-1,), "values": tuple(values)} if all(type(x) is int for x in values):
            return list(values)
        case "fill_constant", {"shape": () | (1,), "value": float(value), "dtype": int(code)} if not op.inputs:
            if code in DTYPES and DTYPES[code] in FLOATING:
                with np.errstate(over="ignore"):
                    return [float(np.array(value).astype(DTYPES[code]))]
            if code in DTYPES and DTYPES[code].kind in "biu" and math.isfinite(value):
                return [int(value)]
    return None
