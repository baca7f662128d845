"""Reverse-mode differentiation: GradOpMaker and the backward builder."""

import sys
import types
from typing import NoReturn

from opdef.grad.grad_op_maker import ForwardOp, Gradients, GradOpMaker

__all__ = ["ForwardOp", "GradOpMaker", "Gradients"]


class _Package(types.ModuleType):
    """Whoever knows JAX tries `opdef.grad(f)`, and Python would only say that a module is not callable."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("opdef.grad is not a function; opdef.value_and_grad(f) or opdef.jacobian(f) gives a gradient")


sys.modules[__name__].__class__ = _Package
