"""The kinds of entry in the table: how a legacy op is read, and how a native op is written."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opdef.core.call import call_named
from opdef.core.operand import Operand
from opdef.files.entries import Reader, reader_of
from opdef.grad.gradients import gradients
from opdef.interop.paddle.format import FRAMEWORK
from opdef.interop.reading import Ints as Ints
from opdef.interop.reading import Reading, from_signature
from opdef.interop.reading import Tensors as Tensors
from opdef.interop.writing import Writing

if TYPE_CHECKING:
    from opdef.interop.paddle.graph import LegacyOp
    from opdef.interop.paddle.writer import Writer

F = TypeVar("F", bound=Callable[..., Any])

# Bookkeeping and hints for backends, which never change a result.
_IGNORED_ATTRS = {
    *("op_role", "op_role_var", "op_namescope", "op_device", "with_quant_attr", "quantization_type", "moving_rate"),
    *("use_cudnn", "use_mkldnn", "use_quantizer", "mkldnn_data_type", "workspace_size_MB", "exhaustive_search"),
    *("use_addto", "force_fp32_output", "force_cpu", "place_type", "x_data_format", "y_data_format"),
    *("is_test", "fuse_brelu_threshold", "use_onednn", "onednn_data_type"),
}
# Switches of fused or quantised kernels, which are harmless only while they are off.
_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {"fuse": (False, "", ()), "scale_": (1, (1,))}


_version: ContextVar[int] = ContextVar("opdef_paddle_version", default=0)


@contextlib.contextmanager
def reading_version(version: int) -> Iterator[None]:
    token = _version.set(version)
    try:
        yield
    finally:
        _version.reset(token)


def written_since(major: int, minor: int) -> bool:
    """Whether the graph being read comes from that release of Paddle, or a later one."""
    return _version.get() >= 1_000_000 * major + 1_000 * minor


def attrs_that_matter(op: LegacyOp, reading: Reading) -> dict[str, Any]:
    def is_harmless(name: str, value: Any) -> bool:
        neutral = any(name.lower().startswith(start) and value in values for start, values in _NEUTRAL_VALUES.items())
        return neutral or name in _IGNORED_ATTRS

    return {name: value for name, value in op.attrs.items() if name in reading.attrs or not is_harmless(name, value)}


READINGS: dict[str, Reading] = {}
WRITINGS: dict[str, Writing] = {}


def reading_of(legacy: str) -> Reading | None:
    """A user's entry comes first, so that one added to the table later cannot take its place."""
    reader = reader_of(FRAMEWORK, legacy)
    return from_signature(reader) if reader else READINGS.get(legacy)


def reads(legacy: str, native: str, outputs: str = "Out", ignored: str = "") -> Callable[[F], F]:
    """Declare legacy ops by the signature of the function that builds them from native ones.

    Its positional parameters are the input slots, and its keyword-only ones the attrs, annotated with
    the values that are supported. Its docstring goes into the table in the docs.

    Args:
        legacy: The legacy types, separated by spaces, as in the other arguments.
        native: The native ops that they become.
        outputs: The slots of the function's results. An op's other outputs must not be read.
        ignored: Attrs with no effect on those results.
    """

    def register(build: F) -> F:
        reading = from_signature(Reader(build, tuple(outputs.split()), tuple(ignored.split())), native)
        READINGS.update(dict.fromkeys(legacy.split(), reading))
        return build

    return register


def reads_gradient(forward: str, native: str) -> None:
    """Declare `<type>_grad` for legacy ops whose gradient op gets all their inputs and attrs, and `Out@GRAD`.

    Its result is the gradient of their first input, so that it has every quirk of the forward op.
    """
    for legacy in forward.split():
        reading = READINGS[legacy]

        def build(grad: Operand, x: Operand, *others: Any, build: Any = reading.build, **attrs: Any) -> Operand:
            return gradients(build(x, *others, **attrs), x, grad)[0]

        inputs, output = {"Out@GRAD": (True, False), **reading.inputs}, f"{next(iter(reading.inputs))}@GRAD"
        READINGS[f"{legacy}_grad"] = replace(
            reading, inputs=inputs, outputs=[output], build=build, native=native, note=""
        )


def writes(native: str, legacy: str) -> Callable[[F], F]:
    """Declare the legacy form of native ops. The function may call other native ops, which are written in turn."""

    def register(write: F) -> F:
        WRITINGS.update(dict.fromkeys(native.split(), Writing(write, legacy, write.__doc__ or "")))
        return write

    return register


def twin(
    native: str,
    legacy: str | None = None,
    inputs: str = "X",
    outputs: str = "Out",
    renamed: Mapping[str, str] | None = None,
    note: str = "",
    **defaults: Any,
) -> None:
    """Declare, for both directions, a legacy op that differs from a native one only in names.

    Args:
        inputs: The legacy slots, in the order of the native op's; likewise `outputs`.
        renamed: The native name of each legacy attr whose name differs.
        defaults: The legacy attrs. The type of a default is the kind that the attr is written as.
    """
    legacy_type, slots = legacy or native, inputs.split()
    names = {name: (renamed or {}).get(name, name) for name in defaults}

    def build(*operands: Operand, **attrs: Any) -> Any:
        return call_named(native, *operands, **{new: attrs[old] for old, new in names.items()})

    def write(out: Writer, *operands: Any, **attrs: Any) -> Any:
        legacy_attrs = {old: type(defaults[old])(attrs[new]) for old, new in names.items()}
        return out.finish(legacy_type, dict(zip(slots, operands, strict=True)), outputs, **legacy_attrs)

    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in defaults.items()}
    attrs = {name: (type(value), value) for name, value in plain.items()}
    READINGS[legacy_type] = Reading(
        dict.fromkeys(slots, (True, False)), attrs, outputs.split(), [], build, native, note
    )
    WRITINGS[native] = Writing(write, legacy_type, note)
