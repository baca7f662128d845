"""Declares the ONNX form of a native op, in the dtypes for which ONNX Runtime has kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from opdef.core import trees
from opdef.core.dtypes import FLOATING, HALF
from opdef.core.operand import Operand
from opdef.interop.onnx.rules import WRITINGS
from opdef.interop.writing import Writing

if TYPE_CHECKING:
    from opdef.interop.onnx.writer import Writer

Out: TypeAlias = "Writer"
F = TypeVar("F", bound=Callable[..., Any])


def wide(x: Operand) -> Operand:
    """In float32, float64, int32, int64 or uint64."""
    if x.dtype in FLOATING or x.dtype in ("int32", "int64", "uint64"):
        return x
    return x.astype("float32" if x.dtype in HALF else "int64" if x.dtype == "uint32" else "int32")


def signed(x: Operand) -> Operand:
    """`wide`, for an op that lacks uint64 and gives the same bits in int64."""
    return x.astype("int64") if x.dtype == "uint64" else wide(x)


def writes(native: str, foreign: str, any_dtype: bool = False) -> Callable[[F], F]:
    """The function takes the writer, then what a composite would. It may call other ops, which are written in turn.

    It returns None to leave the call to the composite. Its docstring goes into the table in the docs. Unless it takes
    `any_dtype`, its inputs are made `wide`, and its results are cast back.
    """

    def register(write: F) -> F:
        def in_wide_dtypes(out: Out, *inputs: Any, **attrs: Any) -> Any:
            leaves, structure = trees.flatten(inputs)
            written = write(out, *trees.unflatten(structure, list(map(wide, leaves))), **attrs)
            results, structure = trees.flatten(written)
            dtypes = (meta.dtype for group in out.results for meta in group)
            return trees.unflatten(structure, list(map(Operand.astype, results, dtypes)))

        entry = Writing(write if any_dtype else in_wide_dtypes, foreign, write.__doc__ or "")
        WRITINGS.update(dict.fromkeys(native.split(), entry))
        return write

    return register


def writes_plainly(native: str, foreign: str, dtype: Any = None) -> None:
    """For an op without attrs that differs from ONNX's only in its name."""
    writes(native, foreign)(lambda out, *inputs: out.op(foreign, *inputs, dtype=dtype))


def writes_by_formula(native: str, foreign: str, formula: Callable[..., Any]) -> None:
    writes(native, foreign)(lambda out, *inputs: formula(*inputs))


def writes_by_composite(native: str) -> None:
    """For ops whose composite, although they have a gradient of their own, does not need to know every size."""

    @writes(native, "", any_dtype=True)
    def write(out: Out, *inputs: Any, **attrs: Any) -> Any:
        return by_composite(out, *inputs, **attrs)


def by_composite(out: Out, *inputs: Any, **attrs: Any) -> Any:
    assert out.schema.composite
    return out.schema.composite(*inputs, **attrs)
