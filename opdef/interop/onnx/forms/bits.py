"""Logic, bits, and the cipher behind random numbers."""

from __future__ import annotations

from opdef import ops
from opdef.core.dtypes import BOOL, UNSIGNED
from opdef.core.operand import Operand
from opdef.interop.onnx.forms.entries import Out, writes
from opdef.ops.math.random import enciphered


def _logic(name: str, bitwise: str) -> None:
    @writes(f"logical_{name.lower()}", name, any_dtype=True)
    def on_truth(out: Out, *inputs: Operand) -> Operand:
        return out.op(name, *(x.astype("bool") for x in inputs))

    @writes(bitwise, f"Bitwise{name}", any_dtype=True)
    def on_bits(out: Out, *inputs: Operand) -> Operand:
        return out.op(name if inputs[0].dtype in BOOL else f"Bitwise{name}", *inputs)


_logic("And", "bitwise_and")
_logic("Or", "bitwise_or")
_logic("Xor", "bitwise_xor")
_logic("Not", "invert")


@writes("left_shift right_shift", "BitShift", any_dtype=True)
def shift(out: Out, x: Operand, places: Operand) -> Operand:
    direction = out.schema.type.removesuffix("_shift").upper()
    # BitShift has no sign. The bits that a negative number brings in from the left are zeros in its complement.
    flips = -(x < 0).astype(x.dtype) if direction == "RIGHT" and x.dtype not in UNSIGNED else None
    bits = (x if flips is None else x ^ flips).astype("uint64")
    moved = out.op("BitShift", bits, places.astype("uint64"), direction=direction)
    if places.constant_value is None or (places.constant_value >= 64).any():
        moved = ops.where(places < 64, moved, 0)
    return moved.astype(x.dtype) if flips is None else moved.astype(x.dtype) ^ flips


@writes("threefry", "BitShift BitwiseXor", any_dtype=True)
def threefry(out: Out, key: Operand, counter: Operand) -> tuple[Operand, Operand]:
    """A key gives the same draws as in opdef."""
    return enciphered(key[..., 0], key[..., 1], (counter >> 32).astype("uint32"), counter.astype("uint32"))
