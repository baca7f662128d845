"""What takes the place of an op that cannot be read, so that the rest of its model can still be shown."""

from collections.abc import Sequence

from opdef.core.decorators import infer_shape
from opdef.core.dtypes import BY_NAME, NAMES
from opdef.core.meta import UNKNOWN, TensorMeta
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.rewrites import plan_only
from opdef.core.slots import Input, Output
from opdef.graph.drawing import UNREAD, UNSUPPORTED


def _declare(op_type: str) -> type[OpMaker]:
    @plan_only(op_type)
    class StandIn(OpMaker, pure=False):
        X = Input(variadic=True, optional=True, mixed_dtypes=True)
        Out = Output(variadic=True, optional=True, from_values="K")
        op: str
        shapes: tuple[tuple[int, ...], ...]
        dtypes: tuple[str, ...]

    @infer_shape(StandIn)
    def as_declared(
        X: list[TensorMeta], *, op: str, shapes: tuple[tuple[int, ...], ...], dtypes: tuple[str, ...]
    ) -> list[TensorMeta]:
        return [TensorMeta(shape, BY_NAME[dtype]) for shape, dtype in zip(shapes, dtypes, strict=True)]

    return StandIn


_UNSUPPORTED, _UNREAD = _declare(UNSUPPORTED), _declare(UNREAD)


def stand_in(
    foreign_type: str, operands: Sequence[Operand], declared: Sequence[TensorMeta], is_to_blame: bool = True
) -> list[Operand]:
    """Results as the file declares them, from a node that `opdef show` marks and nothing can run.

    A reader that builds one must report an `UnimplementedError`, which keeps `load` from returning the program.

    Args:
        is_to_blame: False for an op that fails only because it follows an unsupported one.
    """
    shapes = [[dim if isinstance(dim, int) else UNKNOWN for dim in meta.shape] for meta in declared]
    op = _UNSUPPORTED if is_to_blame else _UNREAD
    return list(op.call(list(operands), foreign_type, shapes, [NAMES[meta.dtype] for meta in declared]))
