"""pydantic's annotations, put off until a validator is built. Loading its machinery takes as long as NumPy does."""

from __future__ import annotations

from typing import Any

import pydantic


class Deferred:
    """In an attr's type, `Deferred("Field", ge=0)` stands for `pydantic.Field(ge=0)`."""

    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._name, self._args, self._kwargs = name, args, kwargs

    def resolve(self) -> Any:
        return getattr(pydantic, self._name)(*self._args, **self._kwargs)
