"""Values that nest in tuples, lists and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = "tuple[type, tuple[Any, ...], tuple[Structure, ...]] | None"
"""A container's type, its keys if it is a dict, and the structure of each item. None for a leaf."""

_NOTHING: Structure = (type(None), (), ())
_DICTS = (dict, OrderedDict)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """None is a container that holds nothing. A dict keeps its order, which the function that gets it can see."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return kind, (), tuple([_take_apart(item, leaves) for item in tree])
    if kind in _DICTS:
        return kind, tuple(tree), tuple([_take_apart(item, leaves) for item in tree.values()])
    if tree is None:
        return _NOTHING
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_put_together(child, leaves) for child in children]
    if kind is tuple or kind is list:
        return kind(items)
    return kind(zip(keys, items, strict=True)) if kind in _DICTS else kind(*items)


def paths(structure: Structure, name: str) -> list[str]:
    """A name for each leaf, such as `params.layers.0` in a tree that is called `params`."""
    if structure is None:
        return [name]
    kind, keys, children = structure
    steps = keys or getattr(kind, "_fields", None) or range(len(children))
    return [path for step, child in zip(steps, children, strict=True) for path in paths(child, f"{name}.{step}")]
