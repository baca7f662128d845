"""Quantities that an arbitrary sign, phase or order leaves unchanged, for an op's `@invariants`."""

from opdef import Operand, ops


def projectors(vectors: Operand) -> Operand:
    """v vᴴ for each column v, whatever its sign or phase. Shape [..., N, K] gives [..., N, N, K]."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def unordered(values: Operand, *attached: Operand) -> list[Operand]:
    """Sums over the last dim that are the same in any order of `values`, if `attached` follows that order."""
    weights = [values, values * values, values * values * values]
    sums = [ops.sum(weight, -1) for weight in weights]
    for tensor in attached:
        spread = (..., *[None] * (tensor.ndim - values.ndim), slice(None))
        sums += [ops.sum(tensor * weight[spread], -1) for weight in weights[:2]]
    return sums
