"""opdef: declare an op once, and its function, validation, shapes and gradient graph follow."""

import importlib
from typing import TYPE_CHECKING, Any

from opdef import backends as _backends  # noqa: F401  (registers tuned kernels and devices)
from opdef import interop as _interop  # noqa: F401  (registers file formats)
from opdef import ops
from opdef.core.attrs import Attr
from opdef.core.context import KernelContext
from opdef.core.decorators import composite, infer_shape, kernel
from opdef.core.devices import register_device
from opdef.core.dims import Dim, max_dim, min_dim
from opdef.core.domains import HERMITIAN, NONZERO, POSITIVE, POSITIVE_DEFINITE
from opdef.core.dtypes import COMPLEX, FLOATING, INEXACT
from opdef.core.errors import (
    DegenerateSpectrumWarning,
    InvalidArgumentError,
    NotFoundError,
    OpdefError,
    PreconditionNotMetError,
    ResourceExhaustedError,
    UnimplementedError,
)
from opdef.core.flags import flags
from opdef.core.meta import TensorMeta
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.samples import samples
from opdef.core.slots import Input, Output, complex_of, real_of, same_as
from opdef.grad.grad_op_maker import ForwardOp, GradOpMaker
from opdef.grad.gradients import gradients
from opdef.graph.building import constant, data, parameter, program_guard
from opdef.graph.program import Program
from opdef.graph.variable import Variable
from opdef.runtime.executor import Executor

__version__ = "0.1.0"

# Imported on first use, which keeps `import opdef` quick.
_LAZY = {
    "append_backward": "opdef.grad.training",
    "load": "opdef.graph.files",
    "optim": "opdef.optim",
    "save": "opdef.graph.files",
    "testing": "opdef.testing",
    "to_tensor": "opdef.grad.eager",
    "upgrade": "opdef.core.decorators",
    "validate": "opdef.graph.files",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'opdef' has no attribute {name!r}")
        module = importlib.import_module(_LAZY[name])
        return module if _LAZY[name] == f"opdef.{name}" else getattr(module, name)


__all__ = [
    "COMPLEX",
    "FLOATING",
    "HERMITIAN",
    "INEXACT",
    "NONZERO",
    "POSITIVE",
    "POSITIVE_DEFINITE",
    "Attr",
    "DegenerateSpectrumWarning",
    "Dim",
    "Executor",
    "ForwardOp",
    "GradOpMaker",
    "Input",
    "InvalidArgumentError",
    "KernelContext",
    "NotFoundError",
    "OpMaker",
    "OpdefError",
    "Operand",
    "Output",
    "PreconditionNotMetError",
    "Program",
    "ResourceExhaustedError",
    "TensorMeta",
    "UnimplementedError",
    "Variable",
    "complex_of",
    "composite",
    "constant",
    "data",
    "flags",
    "gradients",
    "infer_shape",
    "kernel",
    "max_dim",
    "min_dim",
    "ops",
    "parameter",
    "program_guard",
    "real_of",
    "register_device",
    "same_as",
    "samples",
]
