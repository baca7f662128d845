"""JSON text: reading it with line numbers, and laying it out for diffs."""

from __future__ import annotations

import json
import json.decoder
import json.scanner
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opdef.core import limits
from opdef.core.errors import InvalidArgumentError, OpdefError, ResourceExhaustedError
from opdef.files.disk import explaining_os_errors, read_within_limit, too_large

ENTRY_DEPTH = 4
"""How deep variables and operators lie in a document. In a saved one, each takes one line."""
_JSON_FOR_PYTHON = {"None": "null", "True": "true", "False": "false"}
_ONE_LINE = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False)


class Object(dict[str, Any]):
    """Plain dicts and lists inside it lie on its line, and repeat no key."""

    __slots__ = ("line", "repeated_keys")
    line: int
    repeated_keys: Sequence[str]


class Array(list[Any]):
    __slots__ = ("line",)
    line: int


class JsonSyntaxError(InvalidArgumentError):
    def __init__(self, line: int, column: int, reason: str) -> None:
        self.line, self.place, self.reason = line, f"line {line}, column {column}", reason
        super().__init__(f"{self.place}: {reason}")


class _LocatingDecoder(json.JSONDecoder):
    """The standard decoder, noting the line on which each object and array starts."""

    parse_object: Any
    parse_array: Any

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=_object)
        self._depth = 0
        self._quick = json.JSONDecoder(object_pairs_hook=_unrepeated)
        self.parse_object = self._locating(self.parse_object, lambda parsed: parsed)
        self.parse_array = self._locating(self.parse_array, Array)
        # The scanner written in C does not call those two.
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]

    def decode(self, s: str, *args: Any) -> Any:
        self._line, self._counted_to = 1, 0
        return super().decode(s, *args)

    def _locating(self, parse: Any, wrap: Any) -> Any:
        def locating(text_and_start: tuple[str, int], *args: Any) -> tuple[Any, int]:
            text, start = text_and_start
            line = self._line = self._line + text.count("\n", self._counted_to, start)
            self._counted_to = start
            if self._depth >= limits.MAX_JSON_DEPTH:
                raise ResourceExhaustedError(f"the JSON is nested more than {limits.MAX_JSON_DEPTH} levels deep")
            found = self._plain_entry(text, start - 1) if self._depth == ENTRY_DEPTH else None
            self._depth += 1
            parsed, end = found or parse(text_and_start, *args)
            self._depth -= 1
            value = wrap(parsed)
            value.line = line
            return value, end

        return locating

    def _plain_entry(self, text: str, start: int) -> tuple[Object, int] | None:
        """A shallow object on one line needs no notes inside it, and is left to the much faster C scanner."""
        if not text.startswith('{"', start):
            return None
        try:
            parsed, end = self._quick.raw_decode(text, start)
        except (ValueError, RecursionError):
            return None
        source = text[start:end]
        if "\n" in source or source.count("[") + source.count("{") > limits.MAX_JSON_DEPTH - ENTRY_DEPTH:
            return None
        entry = Object(parsed)
        entry.repeated_keys = ()
        return entry, end


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(parsed := dict(pairs)) < len(pairs):
        raise ValueError
    return parsed


def _object(pairs: list[tuple[str, Any]]) -> Object:
    parsed = Object(pairs)
    counts = Counter(key for key, _ in pairs) if len(parsed) < len(pairs) else {}
    parsed.repeated_keys = tuple([key for key, count in counts.items() if count > 1])
    return parsed


def check_limits(data: bytes) -> None:
    """Counting is a hundred times as fast as parsing, and takes no memory."""
    if len(data) > limits.MAX_FILE_BYTES:
        raise too_large(len(data))
    if data.count(b"[") + data.count(b"{") > limits.MAX_JSON_CONTAINERS:
        raise ResourceExhaustedError(f"a JSON file may have at most {limits.MAX_JSON_CONTAINERS:,} lists and objects")


def parse_json(data: bytes) -> Any:
    check_limits(data)
    try:
        return json.loads(data, cls=_LocatingDecoder)
    except json.JSONDecodeError as error:
        raise JsonSyntaxError(error.lineno, error.colno, f"this is not valid JSON: {_reason(error)}") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        raise JsonSyntaxError(len(lines), len(lines[-1]) + 1, "the text is not UTF-8; save it as UTF-8") from None
    except ValueError:
        raise InvalidArgumentError("the JSON has an integer with too many digits") from None


def read_json(path: Path) -> Any:
    with explaining_os_errors(f"read {path}"):
        try:
            return parse_json(read_within_limit(path))
        except OpdefError as error:
            raise InvalidArgumentError(f"{path}: {error.message}") from None


def _reason(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip(" \t\r\n")
    if not rest:
        return "the file ends too soon" if before else "the file is empty"
    if before.endswith(",") and rest[0] in "]}":
        return f"remove the comma before {rest[0]}"
    if error.msg.startswith("Illegal trailing comma"):
        return f"remove the comma before {rest[1:].lstrip()[:1]}"
    if rest.startswith(("'", "“", "”", "„")):
        return f'JSON has only straight double quotes; write " in place of {rest[0]}'
    if python_word := next((word for word in _JSON_FOR_PYTHON if rest.startswith(word)), None):
        return f"write {_JSON_FOR_PYTHON[python_word]} in place of {python_word}"
    if rest.startswith(("//", "/*", "#")):
        return 'JSON has no comments; use a "comment" key'
    excerpt = rest[:20].partition("\n")[0].rstrip("\r")
    return f"{error.msg.removesuffix(' at').lower()}, at {excerpt!r}"


def format_json(value: Any, *, width: int = 0, flat_depth: int = limits.MAX_JSON_DEPTH, depth: int = 0) -> str:
    """Indented JSON. What fits in `width`, holds only scalars, or lies `flat_depth` levels down takes one line."""
    if depth >= flat_depth or not isinstance(value, dict | list):
        return _ONE_LINE.encode(value)
    children = value.values() if isinstance(value, dict) else value
    is_nested = any(isinstance(child, dict | list) for child in children)
    if not is_nested or (width and len(_ONE_LINE.encode(value)) <= width):
        return _ONE_LINE.encode(value)
    items = [format_json(child, width=width, flat_depth=flat_depth, depth=depth + 1) for child in children]
    if isinstance(value, dict):
        items = [f"{_ONE_LINE.encode(key)}: {item}" for key, item in zip(value, items, strict=True)]
    indent = "  " * depth
    opening, closing = ("{", "}") if isinstance(value, dict) else ("[", "]")
    return f"{opening}\n{indent}  " + f",\n{indent}  ".join(items) + f"\n{indent}{closing}"
