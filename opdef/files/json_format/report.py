"""Collects the problems of one document, each with its place and line."""

from __future__ import annotations

import difflib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import pydantic

from opdef.core import limits
from opdef.core.errors import InvalidArgumentError, OpdefError, suggestion
from opdef.files.json_format.text import Array, Object
from opdef.files.problems import Problem

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indices that lead to a value."""
T = TypeVar("T")
Model = TypeVar("Model", bound=pydantic.BaseModel)
_COMPARISONS = 200_000
"""A suggestion compares a name with all the others, so a large file that is wrong throughout would take hours."""
_MESSAGE_LENGTH = 1000
_JSON_WORDS = {"dict_type": "an object", "list_type": "a list", "int_type": "an integer", "string_type": "a string"}


class TooManyProblems(BaseException):
    """Ends the reading of a file. No handler of an op's own failures may catch it."""


class Report:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._problems: list[Problem] = []
        self.error_count = 0
        self._comparisons_left = _COMPARISONS
        self.doubtful: set[str] = set()
        """The strings of entries that could not be read. Any may be a name that the entry defines."""

    @property
    def problems(self) -> list[Problem]:
        return sorted(self._problems, key=lambda problem: problem.line or 0)

    def add(
        self,
        place: Place,
        message: str,
        error_type: type[OpdefError] = InvalidArgumentError,
        severity: Literal["error", "warning"] = "error",
    ) -> None:
        if severity == "error" and self.error_count == limits.MAX_PROBLEMS:
            raise TooManyProblems
        where, what = _clipped(format_place(place)), _clipped(message)
        self._problems.append(Problem(where, what, severity, None, self.line_of(place), error_type))
        self.error_count += severity == "error"

    def line_of(self, place: Place) -> int:
        """Where the innermost object or array around a place starts."""
        value, line = self._root, self._root.line
        for step in place:
            try:
                value = value[step]
                line = value.line
            except (LookupError, TypeError, AttributeError):
                break
        return int(line)

    def suggestion(self, name: str, known: Collection[str]) -> str:
        if self._comparisons_left <= 0:
            return ""
        self._comparisons_left -= len(known)
        return suggestion(name, known)

    def add_repeated_keys(self, value: Any, place: Place = ()) -> None:
        for key in getattr(value, "repeated_keys", ()):
            self.add((*place, key), f"the key {key!r} is given twice")
        for step, child in _children(value):
            if type(child) in (Object, Array):
                self.add_repeated_keys(child, (*place, step))

    def respelled(
        self, place: Place, given: Mapping[str, T], known: Collection[str], refusal: str
    ) -> tuple[dict[str, T], bool]:
        """Report unknown keys, and carry on as if each were the nearest known one that is missing.

        The flag is False if some key was near none, and so may have been meant for any that is missing.
        """
        kept = {key: value for key, value in given.items() if key in known}
        if len(kept) == len(given):
            return kept, True
        all_placed = True
        for key in sorted(given.keys() - kept.keys()):
            self.add((*place, key), f"{refusal} {key!r}{self.suggestion(key, known) if known else '; it has none'}")
            missing = {name.casefold(): name for name in known if name not in kept}
            if nearest := difflib.get_close_matches(key.casefold(), missing, n=1):
                kept[missing[nearest[0]]] = given[key]
            else:
                all_placed = False
        return kept, all_placed

    def fields(self, place: Place, raw: Any, model: type[pydantic.BaseModel]) -> tuple[dict[str, Any] | None, bool]:
        """What `respelled` gives for the keys of a model, or None if `raw` is no object."""
        if not isinstance(raw, dict):
            self.add(place, f"expected an object, not {_excerpt(raw)}")
            return None, False
        keys = [field.alias or name for name, field in model.model_fields.items()]
        return self.respelled(place, raw, keys, "there is no key")

    def validated(self, place: Place, fields: Mapping[str, Any], all_placed: bool, model: type[Model]) -> Model | None:
        try:
            return model.model_validate(fields)
        except pydantic.ValidationError as error:
            for detail in error.errors():
                if all_placed or detail["type"] != "missing":
                    self.add((*place, *detail["loc"]), _message(detail))
        except OpdefError as error:
            self.add(place, error.message, type(error))
        return None

    def entry(self, place: Place, raw: Any, model: type[Model]) -> Model | None:
        """`raw` as a model, or None once it is reported why not."""
        try:
            return model.model_validate(raw)
        except (pydantic.ValidationError, OpdefError):
            fields, all_placed = self.fields(place, raw, model)
        entry = None if fields is None else self.validated(place, fields, all_placed, model)
        if entry is None or not all_placed:
            self.doubt(raw)
            return None
        return entry

    def doubt(self, raw: Any) -> None:
        if isinstance(raw, str):
            self.doubtful.add(raw)
        for step, child in _children(raw):
            self.doubt(step)
            self.doubt(child)


def format_place(place: Place) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and step.replace("@", "_").isidentifier() else f"[{step!r}]"
        for step in place
    )
    return "".join(steps).removeprefix(".")


def _children(value: Any) -> Iterator[tuple[str | int, Any]]:
    yield from value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def _message(detail: Any) -> str:
    if isinstance(cause := detail.get("ctx", {}).get("error"), OpdefError):
        return cause.message
    key, given = detail["loc"][-1] if detail["loc"] else "it", detail["input"]
    if detail["type"] == "missing":
        return f"the key {key!r} is required"
    if detail["type"] == "too_short" and key == "blocks":
        return "a program has at least one block"
    if detail["type"] == "string_pattern_mismatch":
        wanted = "the name of a file in the document's own folder" if key == "file" else "64 hexadecimal digits"
    else:
        wanted = _JSON_WORDS.get(detail["type"]) or detail["msg"].removeprefix("Input should be ")
    return f"expected {wanted}, not {_excerpt(given)}"


def _clipped(text: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return text if len(text) <= _MESSAGE_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _excerpt(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else f"{text[:57]}..."
