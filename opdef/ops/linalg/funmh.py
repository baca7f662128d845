"""Functions of Hermitian matrices, applied through the spectrum.

The nodes that `f` builds stay in the graph between `eigh` and a `funmh` node. The gradient rules read `f` back from
them, so nothing else is saved, and a program that is not differentiated pays for no derivative of `f`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opdef import ops
from opdef.core import (
    Array,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    composite,
    kernel,
    real_of,
    same_as,
)
from opdef.core.dtypes import DIFFERENTIABLE, INEXACT, common_dtype, is_complex
from opdef.core.errors import OpdefError, UnimplementedError
from opdef.core.meta import format_shape
from opdef.core.node import current_origin
from opdef.core.operand import OperandLike
from opdef.core.plain_functions import plain_function
from opdef.eager.history import with_history
from opdef.grad import ForwardOp, Gradients, GradOpMaker
from opdef.ops.linalg.batches import first_marked, passed_on
from opdef.ops.linalg.divided_differences import curvature_unit, first_differences, second_differences
from opdef.ops.linalg.eigh import Eigh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.hermitian_check import CheckHermitian
from opdef.ops.linalg.scalar_function import ScalarFunction, varies_along_last_dim
from opdef.ops.math.cast import Cast


@plain_function
def funmh(x: OperandLike, f: Callable[[Operand], Operand], UPLO: Triangle = "L") -> Operand:
    """`f` of Hermitian matrices: V diag(f(w)) Vᴴ, where `eigh` gives w and V.

    First and second derivatives come from divided differences of `f`, so they are as accurate at tied and nearly
    tied eigenvalues as anywhere else. A finite matrix is refused if `f` is not finite at one of its eigenvalues.
    A matrix such as `1j * h` is not Hermitian, and is warned of: pass `h`, and put the factor in `f`.

    Args:
        x: Hermitian or real symmetric matrices, of shape [..., N, N].
        f: Applies elementwise ops to the eigenvalues, which have shape [..., N]. It is called once, may return
            complex values, and may close over trainable scalars, or tensors whose last dim is 1.
        UPLO: The triangle that is read.
    """
    try:
        if not callable(f):
            raise InvalidArgumentError(f"f must be a function of the eigenvalues, not {type(f).__name__}")
        if isinstance(f, np.ufunc):
            raise InvalidArgumentError(f"f must be made of ops, such as ops.exp, not NumPy's {f.__name__}")
        w, v = Eigh.call(CheckHermitian.call(x), UPLO)
        values = f(w)
        if not isinstance(values, Operand) or values.shape[-1:] != w.shape[-1:]:
            found = f"shape {format_shape(values.shape)}" if isinstance(values, Operand) else type(values).__name__
            raise InvalidArgumentError(
                f"f must return a tensor with one value for each eigenvalue, but for shape {format_shape(w.shape)} "
                f"it returned {found}; what it closes over must be a scalar or have a last dim of 1"
            )
        return _from_spectrum(v, w, values)
    except OpdefError as error:
        raise error.at("funmh", current_origin()) from error.__cause__


def _by_parts(linear: Callable[[Operand], Operand], values: Operand) -> Operand:
    return linear(values.real) + 1j * linear(values.imag) if is_complex(values.dtype) else linear(values)


def _from_spectrum(v: Operand, w: Operand, values: Operand) -> Operand:
    return _by_parts(lambda part: with_history(_funmh_node, v, w, part.astype(w.dtype)), values)


def _funmh_node(v: Operand, w: Operand, values: Operand) -> Operand:
    captured = ScalarFunction(w, values).captured
    dtype = common_dtype(w.dtype, *(value.dtype for value in captured))
    x = w.producer.operands[0][0] if w.producer else None
    result: Operand = Funmh.call(v, w, values, x, [value.astype(dtype) for value in captured])
    return result


class SpectralFunction(OpMaker):
    """A function's values on a spectrum, and what they and the spectrum were computed from."""

    Eigenvectors = Input("... N N", dtypes=INEXACT)
    Eigenvalues = Input("... N", dtype=real_of(Eigenvectors))
    Values = Input("... N", dtype=real_of(Eigenvectors), doc="The function of each eigenvalue.")
    X = Input("... N N", dtype=same_as(Eigenvectors), optional=True, doc="The input of `eigh`. It is not read.")
    Captured = Input(dtypes=DIFFERENTIABLE, variadic=True, optional=True, doc="The function's other inputs; not read.")


class Funmh(SpectralFunction, type="funmh"):
    """V diag(values) Vᴴ, the last node that `ops.funmh` builds.

    Its gradient goes straight to `X` and `Captured`, around the eigenvectors, which have none at a tie.
    """

    Out = Output("... N N")


@kernel(Funmh, backend="any")
def from_spectrum(
    ctx: KernelContext, Eigenvectors: Array, Eigenvalues: Array, Values: Array, X: Array | None, Captured: list[Array]
) -> Array:
    xp = ctx.xp
    undefined = xp.isfinite(Eigenvalues) & ~xp.isfinite(Values)
    if matrix := first_marked(ctx, undefined, core_dims=1):
        point, value = (ctx.to_host(a)[ctx.to_host(undefined)][0] for a in xp.broadcast_arrays(Eigenvalues, Values))
        raise InvalidArgumentError(f"{matrix} has the eigenvalue {point:g}, at which the function is {value}")
    out = (Eigenvectors * Values[..., None, :]) @ xp.conj(Eigenvectors).mT
    return out if out.shape == ctx.out.shape else passed_on(ctx, out)


class Source(NamedTuple):
    function: ScalarFunction
    trained: dict[int, Operand]
    """The function's captured values that need a gradient, by their position in the slot."""

    def gradients(self, op: ForwardOp, of_partial: Callable[[Operand], Operand]) -> list[Operand | None]:
        """For the `Captured` slot, given the entries whose sum is the gradient for a partial derivative of f."""
        found = {at: ops.sum(of_partial(self.function.partial(value)), (-2, -1)) for at, value in self.trained.items()}
        return [found[at][..., None] if at in found else None for at in range(len(op.Captured))]


def _source_of(op: ForwardOp) -> Source | None:
    """None unless the inputs were made from `X` and `Captured`, as they always are in what `ops.funmh` builds."""
    node = op.Eigenvalues.producer
    if node is None or node.schema is not Eigh.schema or not (op.needs("X") or op.needs("Captured")):
        return None
    if node.operands[0][0] is not op.X or node.results[1][0] is not op.Eigenvectors:
        return None
    function = ScalarFunction(op.Eigenvalues, op.Values)
    positions = {_before_cast(value): at for at, value in enumerate(op.Captured)}
    positions |= {value: at for at, value in enumerate(op.Captured)}
    if any(value not in positions and value.constant_value is None for value in function.captured):
        return None
    trained = {positions[v]: v for v in function.captured if v in positions and op.needs("Captured", positions[v])}
    for value in filter(varies_along_last_dim, trained.values()):
        raise UnimplementedError(
            f"f is not elementwise: {value.name!r} ({value.meta}) differs between eigenvalues, needs a gradient, and "
            "does not come from an op whose shapes are all declared as '...'. Use ops.eigh for such a function"
        )
    return Source(function, trained)


def _before_cast(value: Operand) -> Operand:
    return value.producer.operands[0][0] if value.producer and value.producer.schema is Cast.schema else value


def _hermitian_part(x: Operand) -> Operand:
    return (x + x.mH) / 2


class FunmhGradOpMaker(GradOpMaker, op=Funmh):
    def apply(self, op: ForwardOp) -> Gradients:
        v, w, grad = op.Eigenvectors, op.Eigenvalues, op.grad("Out")
        gradients: dict[str, object] = dict.fromkeys(["Eigenvectors", "Eigenvalues", "Values", "X", "Captured"])
        if (source := _source_of(op)) is None:
            image = _hermitian_part(grad) @ v
            return gradients | {
                "Eigenvectors": 2 * image * op.Values[..., None, :],
                "Values": ops.sum(v.conj() * image, -2),
            }
        if op.needs("X"):
            gradients["X"] = FunmhGrad.call(
                v, w, op.Values, op.X, op.Captured, first_differences(source.function), grad
            )
        # A partial derivative of f is a matrix function too, so this can be differentiated again at a tie.
        gradients["Captured"] = source.gradients(op, lambda h: _hermitian_part(grad).conj() * _from_spectrum(v, w, h))
        return gradients


class FunmhGrad(SpectralFunction, type="funmh_grad", linear_in=["Out_GRAD"]):
    """The Hermitian gradient of `funmh`: V (D ∘ H) Vᴴ, where H is the Hermitian part of Vᴴ dOut V.

    Only those three inputs are read. The others lead the second derivative back to the function.
    """

    Differences = Input("... N N", dtype=real_of("Eigenvectors"), doc="D: the function's divided differences.")
    Out_GRAD = Input("... N N", dtypes=INEXACT)
    X_GRAD = Output("... N N")


@composite(FunmhGrad)
def funmh_grad(
    Eigenvectors: Operand,
    Eigenvalues: Operand,
    Values: Operand,
    X: Operand | None,
    Captured: list[Operand],
    Differences: Operand,
    Out_GRAD: Operand,
) -> Operand:
    v = Eigenvectors
    return v @ (Differences * _hermitian_part(v.mH @ Out_GRAD @ v)) @ v.mH


class FunmhGradGradOpMaker(GradOpMaker, op=FunmhGrad):
    """X's gradient is V (M + Mᴴ) Vᴴ, where M[i, k] sums f[w_i, w_j, w_k] H[i, j] E[j, k] over j.

    E is to the gradient that arrives here what H is to dOut.
    """

    def apply(self, op: ForwardOp) -> Gradients:
        v, w, d, grad = op.Eigenvectors, op.Eigenvalues, op.Differences, op.grad("X_GRAD")
        first, second = _hermitian_part(v.mH @ op.Out_GRAD @ v), v.mH @ grad @ v
        gradients: dict[str, object] = dict.fromkeys(
            ["Eigenvectors", "Eigenvalues", "Values", "X", "Captured", "Differences"]
        )
        weighed = _hermitian_part(d * second)
        gradients["Out_GRAD"] = v @ weighed @ v.mH
        if (source := _source_of(op)) is None:
            inner = d * first
            v_grad = grad @ v @ inner.mH + grad.mH @ v @ inner + 2 * _hermitian_part(op.Out_GRAD) @ v @ weighed
            return gradients | {"Eigenvectors": v_grad, "Differences": first.conj() * second}
        second = _hermitian_part(second)
        if op.needs("X"):
            unit = curvature_unit(w)
            terms = second_differences(source.function, d, unit) * first[..., None] * (second / unit)[..., None, :, :]
            mixed = ops.sum(terms, -2)
            gradients["X"] = v @ (mixed + mixed.mH) @ v.mH

        def differences_of(partial: Operand) -> Operand:
            return first_differences(ScalarFunction(w, partial.astype(w.dtype)))

        gradients["Captured"] = source.gradients(
            op, lambda h: (first.conj() * second).real * _by_parts(differences_of, h)
        )
        return gradients
