"""The table: every legacy name, slot and quirk, with each op's way in beside its way out."""

from opdef.interop.paddle.rules import READINGS, WRITINGS
from opdef.interop.paddle.table import (  # noqa: F401
    activations,
    branches,
    control,
    convolution,
    decompositions,
    detection,
    elementwise,
    indexing,
    linalg,
    nn,
    padding,
    pooling,
    positions,
    quantisation,
    recurrent,
    reductions,
    resizing,
    updates,
)
from opdef.interop.paddle.table.shape import settle_squeezes
from opdef.interop.paddle.table.sources import inline_constant

__all__ = ["READINGS", "WRITINGS", "inline_constant", "settle_squeezes"]
