"""A stencil's gradient adds up shifted copies of one tensor. Each can be a view of that tensor, padded once."""

from opdef import FLOATING, Operand, ops
from opdef.extend import PlannedOp, rewrite
from opdef.ops.math.arithmetic import Add, Negative
from opdef.ops.shape.index import array_index
from opdef.ops.shape.slice import SliceGrad

MIN_ELEMENTS = 2**14
# The padding may be this part of a dim.
_MOST_MARGIN = 1 / 8


def _as_view(op: PlannedOp, term: Operand) -> tuple[Operand, bool] | None:
    """A view that equals the term, or its negative if the flag says so."""
    placed = op.source(term, SliceGrad, unshared=True)
    if placed is None or term.dtype not in FLOATING or term.meta.size < MIN_ELEMENTS:
        return None
    entries, inner = array_index(placed.index, term.shape)[:-1], placed.Out_GRAD
    if not all(isinstance(entry, slice) and entry.step == 1 for entry in entries):
        return None
    margins = [whole - part for whole, part in zip(term.shape, inner.shape, strict=True)]
    if not any(margins) or any(margin > _MOST_MARGIN * size for margin, size in zip(margins, term.shape, strict=True)):
        return None
    negated = op.source(inner, Negative)
    padded = ops.pad(negated.X if negated else inner, [(margin, margin) for margin in margins])
    starts = [margin - entry.start for margin, entry in zip(margins, entries, strict=True)]
    window = zip(starts, margins, term.shape, strict=True)
    return padded[tuple(slice(at, at + size) if margin else slice(None) for at, margin, size in window)], bool(negated)


@rewrite(Add)
def shifted_terms_as_views(op: PlannedOp) -> Operand | None:
    for term, other in (op.Y, op.X), (op.X, op.Y):
        if found := _as_view(op, term):
            view, is_negated = found
            second, is_also_negated = _as_view(op, other) or (other, False)
            if is_negated:
                return -second - view if is_also_negated else second - view
            return view - second if is_also_negated else second + view
    return None
