"""Finding where values belong in a sorted vector."""

from typing import Literal

import numpy as np

from opdef import Attr, Draw, Input, KernelContext, OpMaker, Output, kernel, samples
from opdef.extend import BOOL, REAL, Array, Samples, common_dtype
from opdef.ops.math.reduction import orderable


class SearchSorted(
    OpMaker, type="searchsorted", numpy="numpy.searchsorted", promote=common_dtype, differentiable=False
):
    """For each of `v`, the position in `a` at which it could be inserted without breaking the order."""

    Sorted = Input("N", dtypes=BOOL + REAL, arg="a", doc="In ascending order, with NaN last.")
    Values = Input("...", dtypes=BOOL + REAL, arg="v")
    Out = Output("...", dtype="int64")
    side: Literal["left", "right"] = Attr("left", doc="Whether a value goes before or after those that equal it.")


@kernel(SearchSorted, backend="any")
def searchsorted(ctx: KernelContext, Sorted: Array, Values: Array, *, side: Literal["left", "right"]) -> Array:
    return ctx.astype(ctx.xp.searchsorted(orderable(ctx, Sorted), orderable(ctx, Values), side=side), "int64")


@samples(SearchSorted, only=True)
def searchsorted_samples(draw: Draw) -> Samples:
    line = np.sort(draw(5))
    yield {"Sorted": line, "Values": draw(2, 3)}
    yield {"Sorted": line, "Values": line[::-1], "side": "right"}
    yield {"Sorted": draw(0), "Values": draw(2)}
