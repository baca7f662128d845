"""Declaring ops: dtypes, dims, shape patterns, schemas, kernels and their registries."""

from opdef.core.attr_types import DimAttr, DTypeAttr, ShapeAttr
from opdef.core.attrs import Attr
from opdef.core.axes import Axes, Axis
from opdef.core.context import KernelContext
from opdef.core.decorators import composite, infer_shape, kernel
from opdef.core.devices import Array
from opdef.core.errors import InvalidArgumentError
from opdef.core.meta import TensorMeta
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.samples import Draw, Samples, invariants, samples
from opdef.core.slots import Input, Output, complex_of, real_of, same_as

__all__ = [
    "Array",
    "Attr",
    "Axes",
    "Axis",
    "DTypeAttr",
    "DimAttr",
    "Draw",
    "Input",
    "InvalidArgumentError",
    "KernelContext",
    "OpMaker",
    "Operand",
    "Output",
    "Samples",
    "ShapeAttr",
    "TensorMeta",
    "complex_of",
    "composite",
    "infer_shape",
    "invariants",
    "kernel",
    "real_of",
    "same_as",
    "samples",
]
