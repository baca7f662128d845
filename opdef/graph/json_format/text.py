"""JSON text: reading it with line numbers, and laying it out for diffs."""

from __future__ import annotations

import bisect
import json
import json.decoder
import json.scanner
import re
from collections import Counter
from typing import Any

from opdef.core.errors import InvalidArgumentError, ResourceExhaustedError

MAX_DEPTH = 64


class Object(dict[str, Any]):
    line: int
    repeated_keys: list[str]


class Array(list[Any]):
    line: int


class JsonSyntaxError(InvalidArgumentError):
    def __init__(self, line: int, column: int, reason: str) -> None:
        self.place, self.reason = f"line {line}, column {column}", reason
        super().__init__(f"{self.place}: {reason}")


class _LocatingDecoder(json.JSONDecoder):
    """The standard decoder, noting the line on which each object and array starts."""

    parse_object: Any
    parse_array: Any

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=_object)
        self._depth = 0
        self.parse_object = self._locating(self.parse_object, lambda parsed: parsed)
        self.parse_array = self._locating(self.parse_array, Array)
        # The scanner written in C does not call those two.
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]

    def decode(self, s: str, *args: Any) -> Any:
        self._line_ends = [match.start() for match in re.finditer("\n", s)]
        return super().decode(s, *args)

    def _locating(self, parse: Any, wrap: Any) -> Any:
        def locating(text_and_start: tuple[str, int], *args: Any) -> tuple[Any, int]:
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise ResourceExhaustedError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
            parsed, end = parse(text_and_start, *args)
            self._depth -= 1
            value = wrap(parsed)
            value.line = bisect.bisect_left(self._line_ends, text_and_start[1]) + 1
            return value, end

        return locating


def _object(pairs: list[tuple[str, Any]]) -> Object:
    parsed = Object(pairs)
    counts = Counter(key for key, _ in pairs) if len(parsed) < len(pairs) else {}
    parsed.repeated_keys = [key for key, count in counts.items() if count > 1]
    return parsed


def parse_json(data: bytes) -> Any:
    try:
        return json.loads(data, cls=_LocatingDecoder)
    except json.JSONDecodeError as error:
        raise JsonSyntaxError(error.lineno, error.colno, f"this is not valid JSON: {_reason(error)}") from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        raise JsonSyntaxError(len(lines), len(lines[-1]) + 1, "the text is not UTF-8; save it as UTF-8") from None
    except ValueError:
        raise InvalidArgumentError("the JSON has an integer with too many digits") from None


def _reason(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not rest:
        return "the file ends too soon" if before else "the file is empty"
    if before.endswith(",") and rest[0] in "]}":
        return f"remove the comma before {rest[0]}"
    if rest.startswith(("//", "/*", "#")):
        return 'JSON has no comments; use a "comment" key'
    return f"{error.msg.removesuffix(' at').lower()}, at {rest[:20].splitlines()[0]!r}"


def format_json(value: Any, *, width: int, flat_depth: int = MAX_DEPTH, depth: int = 0) -> str:
    """Indented JSON. What fits in `width`, holds only scalars, or lies `flat_depth` levels down takes one line."""
    flat = json.dumps(value, ensure_ascii=False, allow_nan=False)
    children = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    if depth >= flat_depth or len(flat) <= width or not any(isinstance(child, dict | list) for child in children):
        return flat
    items = [format_json(child, width=width, flat_depth=flat_depth, depth=depth + 1) for child in children]
    if isinstance(value, dict):
        items = [f"{json.dumps(key, ensure_ascii=False)}: {item}" for key, item in zip(value, items, strict=True)]
    indent = "  " * depth
    return f"{flat[0]}\n{indent}  " + f",\n{indent}  ".join(items) + f"\n{indent}{flat[-1]}"
