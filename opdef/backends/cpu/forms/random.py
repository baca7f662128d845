"""The cipher behind the random ops."""

from __future__ import annotations

from opdef.backends.cpu.codegen.arrays import Array
from opdef.backends.cpu.codegen.forms import FormContext, form
from opdef.backends.cpu.codegen.numbers import Number
from opdef.ops.math.random import Threefry, enciphered


@form(Threefry, nanoseconds=30, call_microseconds=150, compile_milliseconds=5)
def threefry(ctx: FormContext, key: Array, counter: Array) -> tuple[Number, Number]:
    return enciphered(key[0], key[1], (counter[()] >> 32).astype("uint32"), counter[()].astype("uint32"))
