"""What the plans of one Executor have folded. They share it, so that memory does not grow with their number."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opdef.core.devices import HOST, Resident
from opdef.runtime.lowered import Leaf, LoweredGraph
from opdef.runtime.passes.constants import MAX_GROWTH_BYTES, SMALL_BYTES, Folding
from opdef.runtime.plan import Folded


class FoldedValues:
    def __init__(self) -> None:
        self._by_contents: weakref.WeakValueDictionary[object, Resident] = weakref.WeakValueDictionary()

    def share(self, graph: LoweredGraph, folding: Folding) -> Folded:
        """Put in the place of each result an equal one that a plan holds already."""
        results = set()
        for leaf in folding.kept.intersection(graph.readers()) if folding.kept else ():
            assert isinstance(leaf, Leaf)
            assert isinstance(leaf.source, Resident)
            array = leaf.source.on(HOST)
            if array.nbytes > SMALL_BYTES:
                contents = _bytes_of(array)
                known = self._by_contents.setdefault((leaf.meta, array.strides, zlib.crc32(contents.data)), leaf.source)
                if known is not leaf.source and np.array_equal(_bytes_of(known.on(HOST)), contents):
                    leaf.source = known
                results.add(leaf.source)
        return Folded(frozenset(folding.sources), frozenset(results))


def has_room(new: Folded, others: Iterable[Folded]) -> bool:
    """Results that depend on the fed sizes differ from plan to plan. In all they may take twice what they came from."""
    sources, results = set(new.sources), set[Resident]()
    for other in others:
        sources |= other.sources
        results |= other.results
    return new.results <= results or _total(results | new.results) <= 2 * _total(sources) + MAX_GROWTH_BYTES


def _total(values: Iterable[Resident]) -> int:
    return sum(value.meta.size * value.meta.dtype.itemsize for value in values)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array.ravel("K")).view(np.uint8)
