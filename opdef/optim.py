"""Optimisers: they append update ops to a program, and keep their state in parameters named `<parameter>@<role>`."""

from __future__ import annotations

import abc
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from opdef import ops
from opdef.core.dtypes import DType, accumulator_dtype
from opdef.core.errors import InvalidArgumentError, OpdefError
from opdef.core.meta import TensorMeta
from opdef.core.node import current_origin
from opdef.core.op_maker import OpMaker
from opdef.core.operand import Operand
from opdef.core.origin import Origin
from opdef.grad.training import append_backward, program_of, trainable
from opdef.graph.building import constant, parameter, program_guard
from opdef.graph.program import Program, Reference, builder_for
from opdef.ops.optim import adam, sgd

__all__ = ["SGD", "Adam", "Momentum"]


class _Optimizer(abc.ABC):
    _update_op: ClassVar[type[OpMaker]]

    def __init__(self, lr: float | Operand, **attrs: Any) -> None:
        with self._named_in_errors(current_origin()):
            self._attrs = self._update_op.schema.parse_attrs(attrs)
            is_number = isinstance(lr, int | float | np.integer | np.floating) and not isinstance(lr, bool)
            if not isinstance(lr, Operand) and not (is_number and 0 <= lr < math.inf):
                raise InvalidArgumentError(f"lr must be a finite number of at least 0, or a variable, not {lr!r}")
        self._lr = lr if isinstance(lr, Operand) else float(lr)

    def minimize(self, loss: Operand, parameter_list: Sequence[Reference] | None = None) -> Operand:
        """Append the gradients of `loss` and the updates, and return the step. Each call has its own state.

        A run that fetches the step trains once, and gets the loss from before the update. Any other run
        trains nothing.

        Args:
            parameter_list: What to train; by default, every parameter that a gradient of `loss` can reach.
        """
        with self._named_in_errors(current_origin()), _all_or_nothing(program_of(loss, "loss")) as program:
            return self._step(program, append_backward(loss, parameter_list), loss)

    def apply_gradients(self, params_grads: Sequence[tuple[Operand, Operand]]) -> Operand:
        """`minimize` for (parameter, gradient) pairs of your own, such as clipped ones. The step's value is True."""
        with self._named_in_errors(current_origin()):
            pairs = list(params_grads)
            if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
                raise InvalidArgumentError("expected a list of (parameter, gradient) pairs, with at least one")
            with _all_or_nothing(program_of(pairs[0][0], "a parameter")) as program:
                return self._step(program, pairs, constant(True))

    @abc.abstractmethod
    def _state(self, like: TensorMeta) -> dict[str, TensorMeta]:
        """The update op's inputs after the learning rate, by role. They start as zeros."""

    def _step(self, program: Program, pairs: Sequence[tuple[Operand, Operand]], value: Operand) -> Operand:
        if not pairs:
            raise InvalidArgumentError(
                f"there is nothing to train: no gradient of {value.name!r} reaches a floating or complex parameter"
                " (one that starts from 1, and not 1.0, is an integer)"
            )
        lr = self._lr if isinstance(self._lr, Operand) else constant(self._lr)
        updated: dict[DType, list[Operand]] = {}
        for target, (_, gradient) in zip(trainable(program, [pair[0] for pair in pairs]), pairs, strict=True):
            roles = self._state(TensorMeta(target.shape, accumulator_dtype(target.dtype)))
            state = [
                parameter(builder_for(program).unique(f"{target.name}@{role}"), np.zeros(meta.shape, meta.dtype))
                for role, meta in roles.items()
            ]
            result = self._update_op.call(target, gradient, lr, *state, **self._attrs)
            updated.setdefault(target.dtype, []).append(result.param if state else result)
        for of_one_dtype in updated.values():
            value = ops.depend(value, of_one_dtype)
        return value

    @contextlib.contextmanager
    def _named_in_errors(self, origin: Origin) -> Iterator[None]:
        try:
            yield
        except OpdefError as error:
            raise error.at(type(self).__name__, origin) from error.__cause__


@contextlib.contextmanager
def _all_or_nothing(program: Program) -> Iterator[Program]:
    with builder_for(program).edit(), program_guard(program):
        yield program


class SGD(_Optimizer):
    """Gradient descent.

    Args:
        lr: The learning rate: a number, or a scalar variable that a schedule feeds or computes.
        weight_decay: This multiple of each parameter is added to its gradient.
    """

    _update_op = sgd.Sgd

    def __init__(self, lr: float | Operand, *, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay=weight_decay)

    def _state(self, like: TensorMeta) -> dict[str, TensorMeta]:
        return {}


class Momentum(_Optimizer):
    """Gradient descent along a decaying sum of the gradients. `lr` and `weight_decay` are as for `SGD`.

    Args:
        momentum: How much of the sum a step keeps.
        nesterov: Look one step ahead.
    """

    _update_op = sgd.Momentum

    def __init__(
        self, lr: float | Operand, momentum: float = 0.9, *, nesterov: bool = False, weight_decay: float = 0.0
    ) -> None:
        super().__init__(lr, momentum=momentum, nesterov=nesterov, weight_decay=weight_decay)

    def _state(self, like: TensorMeta) -> dict[str, TensorMeta]:
        return {"velocity": like}


class Adam(_Optimizer):
    """Adam, with bias correction. `lr` and `weight_decay` are as for `SGD`.

    Args:
        betas: How much of the running means of the gradient and of its square a step keeps.
        eps: Added to the root of the mean square.
    """

    _update_op = adam.Adam

    def __init__(
        self,
        lr: float | Operand = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _state(self, like: TensorMeta) -> dict[str, TensorMeta]:
        return {"moment1": like, "rms": like, "step": TensorMeta((), np.dtype("int64"))}
