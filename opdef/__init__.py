"""opdef: declare an op once, and its function, validation, shapes and gradient graph follow."""

import importlib
from typing import TYPE_CHECKING, Any

from opdef import interop as _interop  # noqa: F401  (registers file formats)
from opdef.core import numpy_hooks as _numpy_hooks
from opdef.core import plugins as _plugins
from opdef.core.attr_types import DimAttr, DTypeAttr, ShapeAttr
from opdef.core.attrs import Attr
from opdef.core.axes import Axes, Axis
from opdef.core.bodies import Body
from opdef.core.context import KernelContext
from opdef.core.decorators import composite, infer_shape, kernel, upgrade
from opdef.core.devices import register_device
from opdef.core.dims import Dim, max_dim, min_dim
from opdef.core.domains import HERMITIAN, NONZERO, POSITIVE, POSITIVE_DEFINITE, Domain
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
from opdef.core.locks import loading as _loading
from opdef.core.meta import TensorMeta
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.plugins import PluginWarning
from opdef.core.samples import Draw, invariants, samples
from opdef.core.slots import Input, Output, complex_of, real_of, same_as
from opdef.eager.tensor import Tensor, to_tensor
from opdef.grad.grad_op_maker import ForwardOp, GradOpMaker
from opdef.grad.gradients import gradients
from opdef.grad.training import append_backward
from opdef.graph.building import constant, data, parameter, program_guard
from opdef.graph.program import Program
from opdef.graph.variable import Variable

__version__ = "0.1.0"
# An op that was declared later, in the middle of a run, would void the plan that had just been made.
_plugins.built_in_packages += ["opdef.ops", "opdef.transforms.call", "opdef.backends"]
_numpy_hooks.homes.update(dispatch="opdef.transforms.numpy_api.dispatch", array_api="opdef.array_api")

if TYPE_CHECKING:
    from opdef import array_api, extend, ops, optim, testing
    from opdef.files.programs import load, save, validate
    from opdef.runtime.executor import Executor
    from opdef.transforms.control import cond, fixed_point, scan, while_loop
    from opdef.transforms.derivatives import jvp, value_and_grad
    from opdef.transforms.function import function
    from opdef.transforms.jacobian import hessian, jacobian
    from opdef.transforms.vmap import vmap
else:
    # Imported on first use, which keeps `import opdef` quick.
    _HOMES = {
        "Executor": "runtime.executor",
        **dict.fromkeys(["load", "save", "validate"], "files.programs"),
        **dict.fromkeys(["cond", "fixed_point", "scan", "while_loop"], "transforms.control"),
        "function": "transforms.function",
        **dict.fromkeys(["jvp", "value_and_grad"], "transforms.derivatives"),
        **dict.fromkeys(["hessian", "jacobian"], "transforms.jacobian"),
        "vmap": "transforms.vmap",
    }

    _IN_OTHER_LIBRARIES = {
        **dict.fromkeys(["compile", "jit"], "opdef.function"),
        **dict.fromkeys(["jacfwd", "jacrev"], "opdef.jacobian"),
        **dict.fromkeys(["custom_jvp", "custom_vjp"], "an opdef.OpMaker with an opdef.GradOpMaker"),
        "fori_loop": "opdef.scan with length=",
        "numpy": "NumPy itself",
        "stop_gradient": "opdef.ops.stop_gradient",
        "vjp": "opdef.gradients with target_gradients",
    }

    def __getattr__(name: str) -> Any:
        if name in ("array_api", "extend", "ops", "optim", "testing"):
            with _loading():
                return importlib.import_module(f"opdef.{name}")
        if name in _HOMES:
            with _loading():
                return globals().setdefault(name, getattr(importlib.import_module(f"opdef.{_HOMES[name]}"), name))
        remedy = f"; use {_IN_OTHER_LIBRARIES[name]}" if name in _IN_OTHER_LIBRARIES else ""
        raise AttributeError(f"module 'opdef' has no attribute {name!r}{remedy}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "COMPLEX",
    "FLOATING",
    "HERMITIAN",
    "INEXACT",
    "NONZERO",
    "POSITIVE",
    "POSITIVE_DEFINITE",
    "Attr",
    "Axes",
    "Axis",
    "Body",
    "DTypeAttr",
    "DegenerateSpectrumWarning",
    "Dim",
    "DimAttr",
    "Domain",
    "Draw",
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
    "PluginWarning",
    "PreconditionNotMetError",
    "Program",
    "ResourceExhaustedError",
    "ShapeAttr",
    "Tensor",
    "TensorMeta",
    "UnimplementedError",
    "Variable",
    "append_backward",
    "array_api",
    "complex_of",
    "composite",
    "cond",
    "constant",
    "data",
    "extend",
    "fixed_point",
    "flags",
    "function",
    "gradients",
    "hessian",
    "infer_shape",
    "invariants",
    "jacobian",
    "jvp",
    "kernel",
    "load",
    "max_dim",
    "min_dim",
    "ops",
    "optim",
    "parameter",
    "program_guard",
    "real_of",
    "register_device",
    "same_as",
    "samples",
    "save",
    "scan",
    "testing",
    "to_tensor",
    "upgrade",
    "validate",
    "value_and_grad",
    "vmap",
    "while_loop",
]
