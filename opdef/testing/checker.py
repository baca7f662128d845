"""`check_op`: runs the checks over an op's cases, smallest first, and makes sure that they tested something."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from opdef.core.collector import collector_paused
from opdef.core.devices import HOST, Device, get_device
from opdef.core.errors import InvalidArgumentError, OpdefError, UnimplementedError
from opdef.core.node import building
from opdef.core.op_maker import OpReference, schema_of
from opdef.core.schema import OpSchema
from opdef.testing.coverage import GRADIENT_CHECKS, gradient_gaps
from opdef.testing.report import CheckError, Failure, Fault, Report
from opdef.testing.selection import Selection, wants
from opdef.testing.trial import Trial

KERNEL_CHECKS = ("shape", "dtype", "inputs unchanged", "aliasing")
MAY_BE_UNIMPLEMENTED = (*GRADIENT_CHECKS.values(), "jvp", "symbolic shapes")
# A wrong gradient has a wrong gradient of its own.
_FOLLOWS_FROM = {
    GRADIENT_CHECKS[2]: [GRADIENT_CHECKS[1]],
    "jvp": list(GRADIENT_CHECKS.values()),
    "vmap": ["batch independence"],
}


def check_op(
    op: OpReference,
    *,
    place: str | Sequence[str] = HOST.name,
    order: Literal[0, 1, 2] = 2,
    seed: int = 0,
    quick: bool = False,
    call: int | None = None,
) -> Report:
    """Test an op on calls made from its declaration and its samples.

    Args:
        op: The op's class, or its type.
        place: Run the kernels and gradients on this device, and compare them with the CPU's. A list of
            places is quicker than one call for each.
        order: The highest order of gradient to check.
        seed: Another seed draws other values.
        quick: Make every kind of check, but on fewer combinations of dtype, shape and sample.
        call: Check only the call with this number, as a failure gives it.

    Raises:
        AssertionError: Names each failed check, the smallest call that fails it, and how to repeat that.
    """
    __tracebackhide__ = True
    schema = schema_of(op)
    if order not in (0, 1, 2):
        raise InvalidArgumentError(f"order is 0, 1 or 2, not {order!r}")
    if not isinstance(seed, int) or seed < 0:
        raise InvalidArgumentError(f"seed is an integer that is not negative, not {seed!r}")
    devices = [get_device(name) for name in ([place] if isinstance(place, str) else place)]
    if not devices:
        raise InvalidArgumentError("place is an empty list")
    given = {"place": (place, HOST.name), "order": (order, 2), "seed": (seed, 0), "quick": (quick, False)}
    report = Report(schema.type, {name: value for name, (value, default) in given.items() if value != default})
    # Edge cases make NaN and ties on purpose.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), collector_paused(), building(None):
        _Checker(schema, devices, order, quick, report).run(seed, call)
    if report.failures:
        raise CheckError(report)
    return report


class _Checker:
    def __init__(self, schema: OpSchema, devices: list[Device], order: int, quick: bool, report: Report) -> None:
        self._schema = schema
        self._devices = devices
        self._order = order
        self._quick = quick
        self._report = report

    def run(self, seed: int, only: int | None) -> None:
        selection = Selection(self._schema, seed, self._quick)
        tuned = {
            device: [k for k in self._schema.kernels if k.when and k.backend in (device.name, "any")]
            for device in self._devices
        }
        selection.add_large_calls(dict.fromkeys(itertools.chain(*tuned.values())))
        # Empty calls come last: they show little of a fault that other calls show too.
        cases = sorted(selection.cases, key=lambda case: (case.call.is_empty, case.call.size))
        if only is not None and only not in range(len(cases)):
            raise InvalidArgumentError(f"there is no call {only}: there are {len(cases)}").at(self._schema.type, None)
        trials = {n: Trial(case, self._order) for n, case in enumerate(cases) if only in (None, n)}
        self._report.calls = len(trials)
        for number, trial in trials.items():
            for device in self._devices:
                if not trial.case.large or any(wants(kernel, trial.call) for kernel in tuned[device]):
                    self._try(trial, device, number)
            trial.let_go()
        if only is None:
            gaps = list(selection.gaps)
            for device in () if self._report.failures else self._devices:
                gaps += gradient_gaps([trial for trial in trials.values() if trial.is_pure], device, self._order)
            self._report.failures += [Failure("coverage", gap) for gap in dict.fromkeys(gaps)]

    def _try(self, trial: Trial, device: Device, number: int) -> None:
        passes = functools.partial(self._passes, trial, device, number)
        if not passes("runs", functools.partial(trial.kernels, device)):
            return
        self._report.passed.update(KERNEL_CHECKS)
        # Until they do, any check that happens to run another kernel would fail as well.
        if not passes("kernels agree", functools.partial(trial.agreement, device)):
            return
        for name, check in trial.checks(device, self._quick):
            failed = {failure.check for failure in self._report.failures}
            if failed.isdisjoint([name, *_FOLLOWS_FROM.get(name, ())]):
                passes(name, check)

    def _passes(self, trial: Trial, device: Device, number: int, name: str, check: Callable[[], bool]) -> bool:
        try:
            if check():
                self._report.passed[name] += 1
            return True
        except Fault as fault:
            name, message = fault.check or name, str(fault)
        except Exception as error:
            message = _describe(error)
            if (
                name in MAY_BE_UNIMPLEMENTED
                and isinstance(error, UnimplementedError)
                and "no kernel" not in error.message
            ):
                # The op says that it has no gradient, or no symbolic shape, for this call.
                trial.unimplemented[name] = message
                return True
        if all(failure.check != name for failure in self._report.failures):
            message = (
                message.rstrip(".") + self._hint(name, trial) if device is HOST else f"on {device.name}, {message}"
            )
            self._report.failures.append(Failure(name, message, trial.call, number))
        return False

    def _hint(self, check: str, trial: Trial) -> str:
        if check == "runs":
            remedy = "return ctx.zeros(*ctx.out) if the result is empty" if trial.call.is_empty else "declare a domain"
            return f". Refuse an invalid input with opdef.InvalidArgumentError, or {remedy}"
        if check == "dtype":
            return ". On the CPU, np.asarray(result, dtype) converts it"
        hint = ""
        if check == "kernels agree" and not trial.is_repeatable:
            hint += ". It differs from run to run: if the kernel has state or draws random numbers, say pure=False"
        if check in ("kernels agree", "gradient") and len(self._schema.outputs) > 1 and not self._schema.invariants:
            hint += ". If an output has an arbitrary sign, phase or order, declare @opdef.invariants"
        changed = [
            name
            for name, attr in self._schema.attrs.items()
            if type(attr.default) in (int, float) and trial.call.attrs[name] != attr.default
        ]
        if check in GRADIENT_CHECKS.values() and changed and trial.call.sample is None:
            hint += (
                f". The checker chose {' and '.join(changed)}. If that makes the op inexact, as a loose tolerance "
                "does, give it in @opdef.samples(..., only=True)"
            )
        return hint


def _describe(error: Exception) -> str:
    if isinstance(error, OpdefError):
        return f"{error.op_type}: {error.message}" if error.op_type else error.message
    return f"{type(error).__name__}: {error}"
