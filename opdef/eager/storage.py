"""The memory that a tensor shares with its views, and how a write into it is put on the tape.

Whatever views lead to the place that is written, it is a strided window of one dense array. So a write
is recorded as `base = write(base, source)`, and needs no rule from the ops that made the views.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from opdef.core import Attr, Input, KernelContext, OpMaker, Output, TensorMeta, infer_shape, kernel
from opdef.core.call import known_zeros
from opdef.core.dtypes import DIFFERENTIABLE, real_dtype
from opdef.core.errors import InvalidArgumentError, PreconditionNotMetError
from opdef.core.node import current_origin
from opdef.core.op_maker import read_schema
from opdef.eager.evaluation import shares_memory
from opdef.eager.tape import TAPE, Value, Version
from opdef.grad.grad_op_maker import ForwardOp, Gradients, GradOpMaker


@dataclass(frozen=True)
class Window:
    """Where a view lies in a dense array. The offset and strides are in bytes."""

    base: TensorMeta
    order: Literal["C", "F"]
    view: TensorMeta
    offset: int
    strides: tuple[int, ...]

    def of(self, dense: NDArray[Any]) -> NDArray[Any]:
        memory = dense.ravel(self.order).view(np.uint8)
        return np.ndarray(self.view.shape, self.view.dtype, memory, self.offset, self.strides)

    def overlaps_itself(self) -> bool:
        dims = sorted((abs(stride), size) for stride, size in zip(self.strides, self.view.shape, strict=True))
        extent = self.view.dtype.itemsize
        for stride, size in dims:
            if size > 1 and stride < extent:
                # The dims interleave, so only listing the addresses can tell.
                steps = np.ix_(*(np.arange(size) * stride for stride, size in dims))
                return bool(np.unique(sum(steps)).size < self.view.size)
            extent += stride * (size - 1)
        return False


class Write(OpMaker, linear_in=["X Y"], moves="copies"):
    """X with Y in a window."""

    X = Input()
    Y = Input(dtypes=DIFFERENTIABLE)
    Out = Output()
    window: Any = Attr()


class Read(OpMaker, linear_in=["X"], moves="copies"):
    """What X holds in a window."""

    X = Input()
    Out = Output()
    window: Any = Attr()


# They describe memory, which programs do not have, so they are not registered.
Write.schema = read_schema(Write, "write")
Read.schema = read_schema(Read, "read")


@infer_shape(Write)
def infer_write(X: TensorMeta, Y: TensorMeta, *, window: Window) -> TensorMeta:
    return window.base


@kernel(Write)
def write(ctx: KernelContext, X: NDArray[Any], Y: NDArray[Any], *, window: Window) -> NDArray[Any]:
    out = np.array(X, order=window.order)
    window.of(out)[...] = Y
    return out


class WriteGradOpMaker(GradOpMaker, op=Write):
    def apply(self, op: ForwardOp) -> Gradients:
        grad = op.grad("Out")
        return {"X": Write.call(grad, known_zeros(TAPE, op.window.view), op.window), "Y": Read.call(grad, op.window)}


@infer_shape(Read)
def infer_read(X: TensorMeta, *, window: Window) -> TensorMeta:
    return window.view


@kernel(Read)
def read(ctx: KernelContext, X: NDArray[Any], *, window: Window) -> NDArray[Any]:
    return window.of(X).copy()


class ReadGradOpMaker(GradOpMaker, op=Read):
    def apply(self, op: ForwardOp) -> Gradients:
        return {"X": Write.call(known_zeros(TAPE, op.window.base), op.grad("Out"), op.window)}


class Storage:
    """A dense array, its version, and the value of the tape that it holds now."""

    __slots__ = ("array", "exported", "on_tape", "value", "version")

    def __init__(self, value: Value) -> None:
        """Takes over the array of `value`, if its layout allows."""
        array = value.contents.array
        assert array is not None
        self.array = array if array.flags.forc and array.flags.writeable else np.array(array, order="C")
        self.version = Version()
        self.value = value
        self.on_tape = value.requires_grad
        """Whether a gradient may depend on the memory."""
        self.exported = False
        """Whether another library may write to the memory unseen. Never true together with `on_tape`."""
        value.fill(self.array, self.version)

    def write(self, view: NDArray[Any], source: Value) -> None:
        """Copy `source` into the memory behind `view`. A refused write changes nothing."""
        if self.value.requires_grad and self.value.producer is None:
            raise PreconditionNotMetError(
                f"{self.value.name!r} was made with requires_grad=True, so neither it nor a view of it can be written "
                "to; write into its .copy(), or make the new value a leaf with opdef.to_tensor(new, requires_grad=True)"
            )
        if source.requires_grad and self.exported:
            raise PreconditionNotMetError(
                f"{self.value.name!r} shares its memory through DLPack, so it cannot take a value that requires grad; "
                "write into its .copy()"
            )
        if not view.size:
            return
        window, old = self.window(view), self.value
        if window.overlaps_itself():
            raise InvalidArgumentError("several elements of the view are one place in memory; write into its .copy()")
        if (old.requires_grad or source.requires_grad) and real_dtype(view.dtype) != real_dtype(old.dtype):
            raise InvalidArgumentError(f"no gradient can pass between {old.dtype} memory and its {view.dtype} view")
        # Only the shape of a source that needs no gradient matters to the tape.
        recorded = source if source.requires_grad else known_zeros(TAPE, window.view)
        ((new,),) = TAPE.emit(Write.schema, ((old,), (recorded,)), {"window": window}, ((old.meta,),))
        assert isinstance(new, Value)
        values = source.contents.array
        with np.errstate(all="ignore"):
            window.of(self.array)[...] = np.array(values, copy=shares_memory(values, view))
        self.version.ended_at = current_origin()
        self.version = Version(self.version.number + 1)
        new.succeed(old, self.array, self.version)
        self.value = new
        self.on_tape |= new.requires_grad

    def window(self, view: NDArray[Any]) -> Window:
        order: Literal["C", "F"] = "C" if self.array.flags.c_contiguous else "F"
        offset = view.ctypes.data - self.array.ctypes.data
        return Window(self.value.meta, order, TensorMeta(view.shape, view.dtype), offset, view.strides)
