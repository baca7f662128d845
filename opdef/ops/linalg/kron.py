"""The Kronecker product."""

from opdef import Draw, Input, Operand, OpMaker, Output, TensorMeta, composite, infer_shape, ops, samples
from opdef.extend import Samples, Shape, common_dtype


class Kron(OpMaker, type="kron", numpy="numpy.kron", promote=common_dtype, linear_in=["X", "Y"]):
    """The Kronecker product: a copy of `b` for each element of `a`, multiplied by that element.

    As in `numpy.kron`, all dims take part, and none is a batch dim.
    """

    X = Input(arg="a")
    Y = Input(arg="b")
    Out = Output()


def _aligned(first: Shape, second: Shape) -> list[Shape]:
    """The sizes of each dim on both sides, with leading ones for the side of lower rank."""
    rank = max(len(first), len(second))
    return list(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(second)) + second, strict=True))


@infer_shape(Kron)
def infer_kron(X: TensorMeta, Y: TensorMeta) -> TensorMeta:
    return TensorMeta(tuple(outer * inner for outer, inner in _aligned(X.shape, Y.shape)), X.dtype)


@composite(Kron)
def kron(X: Operand, Y: Operand) -> Operand:
    sizes = _aligned(X.shape, Y.shape)
    factors = ops.reshape(X, [size for outer, _ in sizes for size in (outer, 1)])
    blocks = ops.reshape(Y, [size for _, inner in sizes for size in (1, inner)])
    return ops.reshape(factors * blocks, infer_kron(X.meta, Y.meta).shape)


@samples(Kron)
def kron_samples(draw: Draw) -> Samples:
    yield {"X": draw(2, 3), "Y": draw(3, 2)}
    yield {"X": draw(2), "Y": draw(2, 0, 3)}
