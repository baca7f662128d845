"""A call of one legacy op, as a model on disk."""

import dataclasses
import zlib
from typing import NamedTuple

import numpy as np

from opdef.core.meta import TensorMeta
from opdef.interop.paddle.graph import LegacyOp
from opdef.interop.paddle.table import READINGS
from tests.interop.paddle.legacy import HERE, write_graph, write_weights

RESULTS = HERE / "exported" / "results.npz"


class Weight(NamedTuple):
    array: np.ndarray


def floats(*shape, seed=0, dtype="float32"):
    # Unlike a Generator, RandomState promises the same numbers in every release of NumPy.
    return np.random.RandomState([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, "int64")


def sizes(*values):
    return Weight(np.array(values, "int32"))


@dataclasses.dataclass
class Case:
    op: LegacyOp
    feed: dict
    weights: dict
    fetches: list

    @property
    def name(self):
        """It changes with the call, so that a recorded result cannot be taken for another's."""
        shapes = {name: (x.shape, x.dtype.name) for name, x in {**self.feed, **self.weights}.items()}
        attrs = {name: np.asarray(value).tolist() for name, value in self.op.attrs.items()}
        return f"{self.op.type}-{zlib.crc32(repr((shapes, attrs)).encode()):08x}"

    def write(self, folder, symbolic=False):
        """With `symbolic`, the feeds' dims of more than 1 are declared unknown."""
        feeds = {
            name: TensorMeta(tuple(-1 if symbolic and dim > 1 else dim for dim in x.shape), x.dtype)
            for name, x in self.feed.items()
        }
        if self.weights:
            write_weights(folder / f"{self.name}.pdiparams", *(self.weights[name] for name in sorted(self.weights)))
        return write_graph(folder / f"{self.name}.pdmodel", [self.op], feeds, self.fetches, self.weights)


CASES = []


def case(legacy, outputs="Out", /, fetch=None, **given):
    """`given` has the op's inputs and attrs. `Out*2` is a slot with two variables, and `A=B` names A's variable B."""
    reading, inputs, feed, weights = READINGS[legacy], {}, {}, {}
    for slot in [slot for slot in given if slot in reading.inputs]:
        values = given.pop(slot)
        named = {f"{slot}{i}": one for i, one in enumerate(values)} if isinstance(values, list) else {slot: values}
        inputs[slot] = list(named)
        weights |= {name: one.array for name, one in named.items() if isinstance(one, Weight)}
        feed |= {name: np.ascontiguousarray(one) for name, one in named.items() if name not in weights}
    slots = {}
    for entry in outputs.split():
        slot, _, alias = entry.partition("=")
        slot, _, count = slot.partition("*")
        slots[slot] = [alias] if alias else [f"{slot}.{i}" for i in range(int(count or 1))]
    fetches = [name for slot in ([fetch] if fetch else reading.outputs) for name in slots[slot]]
    CASES.append(Case(LegacyOp(legacy, inputs, slots, given), feed, weights, fetches))
