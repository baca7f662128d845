"""Functions of Hermitian matrices, applied through the spectrum.

A `funmh` node holds the elementwise part of `f` as a body, from which its gradient rules take divided differences. A
program that is not differentiated pays for no derivative of `f`.
"""

from collections.abc import Callable, Iterable
from typing import Any

from opdef import (
    INEXACT,
    Body,
    ForwardOp,
    GradOpMaker,
    Input,
    InvalidArgumentError,
    KernelContext,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    UnimplementedError,
    composite,
    kernel,
    ops,
    real_of,
    same_as,
)
from opdef.extend import (
    DIFFERENTIABLE,
    Array,
    Batch,
    Closure,
    Gradients,
    Graph,
    Mapped,
    OperandLike,
    batch_rule,
    format_shape,
    is_complex,
    plain_function,
    with_history,
)
from opdef.ops.linalg.batches import first_marked, passed_on
from opdef.ops.linalg.divided_differences import curvature_unit, first_differences, second_differences
from opdef.ops.linalg.eigh import Eigh
from opdef.ops.linalg.hermitian import Triangle
from opdef.ops.linalg.hermitian_check import CheckHermitian
from opdef.ops.linalg.rounded_zeros import RoundedZeros
from opdef.ops.linalg.scalar_function import ScalarFunction, varies_along_last_dim


@plain_function
def funmh(x: OperandLike, f: Callable[[Operand], Operand], UPLO: Triangle = "L") -> Operand:
    """`f` of Hermitian matrices: V diag(f(w)) Vᴴ, where `eigh` gives w and V.

    First and second derivatives come from divided differences of `f`, so they are as accurate at tied and nearly
    tied eigenvalues as anywhere else. A finite matrix is refused if `f` is not finite at one of its eigenvalues.
    A matrix such as `1j * h` is not Hermitian, and gives a warning. Pass `h`, and put the factor in `f`.

    Args:
        x: Hermitian or real symmetric matrices, of shape [..., N, N].
        f: Applies elementwise ops to the eigenvalues, which have shape [..., N]. It is called once, may return
            complex values, and may close over trainable scalars, or tensors whose last dim is 1.
        UPLO: The triangle that is read.
    """
    if not callable(f):
        raise InvalidArgumentError(f"f must be a function of the eigenvalues, not {type(f).__name__}")
    return through_spectrum("funmh", x, f, UPLO, lambda w, zeros: zeros.of_either_sign() & (w < 0), zero_if_finite=True)


def through_spectrum(
    name: str,
    x: OperandLike,
    f: Callable[[Operand], Operand],
    UPLO: Triangle,
    is_zero: Callable[[Operand, RoundedZeros], Operand] | None = None,
    zero_if_finite: bool = False,
) -> Operand:
    """`name` is the function that the user called. `is_zero` marks the eigenvalues that `f` gets as zero.

    With `zero_if_finite`, so are the others within rounding of it, unless `f` has no value there, as `w * log(w)`.
    """
    try:
        matrices = CheckHermitian.call(x)
    except InvalidArgumentError as error:
        error.op_type = name
        raise
    given = x if isinstance(x, Operand) else matrices
    w, v = Eigh.call(matrices, UPLO)
    if is_zero:
        # Subtracting a constant keeps the slope.
        w = w - ops.stop_gradient(ops.where(is_zero(w, RoundedZeros(given, w, v)), w, 0))
    values = f(+w)  # A traced `f` may write into its argument.
    if not isinstance(values, Operand) or values.shape[-1:] != w.shape[-1:]:
        found = f"shape {format_shape(values.shape)}" if isinstance(values, Operand) else type(values).__name__
        raise InvalidArgumentError(
            f"f must return a tensor with one value for each eigenvalue, but for shape {format_shape(w.shape)} "
            f"it returned {found}; what it closes over must be a scalar or have a last dim of 1"
        )

    def node(x: Operand, v: Operand, w: Operand, part: Operand) -> Operand:
        function = ScalarFunction.between(w, part)
        if zero_if_finite:
            function = _without_rounding(function, RoundedZeros(x, w, v).of_either_sign())
        return _funmh_node(x, v, function)

    return _joined(with_history(node, matrices, v, w, part) for part in _parts(values, w))


def _without_rounding(f: ScalarFunction, is_zero: Operand) -> ScalarFunction:
    """`f` at zero where its argument is only rounding. With no value at zero, it keeps its own but has no slope."""
    rounding = ops.stop_gradient(ops.where(is_zero, f.argument, 0))
    has_value = ops.isfinite(f.at(f.argument - rounding))
    points = f.argument - ops.where(has_value, rounding, 0)
    values = f.at(points)
    # This root is zero and infinitely steep, so the gradient warns and leaves the term out, as for `sqrt` at 0.
    steep = ops.where(has_value | (rounding == 0), 0, ops.sqrt(points - rounding))
    return ScalarFunction.between(points, values + steep)


def _parts(values: Operand, w: Operand) -> list[Operand]:
    """A node takes a real function, so a complex one is two."""
    return [part.astype(w.dtype) for part in ([values.real, values.imag] if is_complex(values.dtype) else [values])]


def _joined(parts: Iterable[Operand]) -> Operand:
    real, *imaginary = parts
    return real + 1j * imaginary[0] if imaginary else real


def _funmh_node(x: Operand, v: Operand, function: ScalarFunction) -> Operand:
    result: Operand = Funmh.call(v, function.argument, function.result, x, f=function.at)
    return result


def _from_format_1(
    Eigenvectors: Operand, Eigenvalues: Operand, Values: Operand, X: Operand | None, *_: object
) -> tuple[Graph, dict[str, list[Operand]]] | None:
    """Such a file has the function only as the nodes between `eigh` and this one."""
    node = Eigenvalues.producer
    if node is None or node.schema is not Eigh.schema or node.operands[0][0] is not X:
        return None
    if node.results[1][0] is not Eigenvectors:
        return None
    function = ScalarFunction.between(Eigenvalues, Values)
    return function.graph, {"Captured": [], "f": list(function.captured)}


def _function_slot() -> Body:
    def takes(Eigenvectors: TensorMeta, Eigenvalues: TensorMeta, *_: object) -> list[TensorMeta]:
        return [Eigenvalues]

    doc = "The elementwise function that gave `Values`. With it, the spectrum must be that of `X`."
    return Body(takes, optional=True, gradient_only=True, recover=_from_format_1, doc=doc)


class SpectralFunction(OpMaker):
    """A function's values on a spectrum, and what they and the spectrum were computed from."""

    Eigenvectors = Input("... N N", dtypes=INEXACT)
    Eigenvalues = Input("... N", dtype=real_of(Eigenvectors))
    Values = Input("... N", dtype=real_of(Eigenvectors), doc="The function of each eigenvalue.")
    X = Input("... N N", dtype=same_as(Eigenvectors), optional=True, doc="The input of `eigh`. It is not read.")
    Captured = Input(dtypes=DIFFERENTIABLE, variadic=True, optional=True, doc="Not read; `f` has taken its place.")


class Funmh(SpectralFunction, type="funmh"):
    """V diag(values) Vᴴ, the last node that `ops.funmh` builds.

    Its gradient goes straight to `X` and what `f` captures, around the eigenvectors, which have none at a tie.
    """

    f = _function_slot()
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


def _function_of(op: ForwardOp) -> ScalarFunction | None:
    """None if the gradient has to go through the spectrum."""
    if op.f is None or op.X is None or not (op.needs("X") or op.needs("f")):
        return None
    for position, value in enumerate(op.f.captured):
        if varies_along_last_dim(value) and op.needs("f", position):
            raise UnimplementedError(
                f"f is not elementwise: {value.name!r} ({value.meta}) differs between eigenvalues, needs a gradient, "
                "and does not come from an op whose shapes are all declared as '...'. Use ops.eigh for such a function"
            )
    return ScalarFunction(op.f.graph, op.Eigenvalues, op.Values, op.f.captured)


def _captured_gradients(
    op: ForwardOp, function: ScalarFunction, weights: Operand, matrix_of: Callable[[ScalarFunction], Operand]
) -> list[Operand | None]:
    """Each is the sum of `weights` times the matrix of a partial derivative of f."""

    def gradient(position: int) -> Operand:
        partials = function.partials(position, lambda values: _parts(values, function.argument))
        return ops.sum(weights * _joined(map(matrix_of, partials)), (-2, -1))[..., None]

    return [gradient(position) if op.needs("f", position) else None for position in range(len(function.captured))]


def _hermitian_part(x: Operand) -> Operand:
    return (x + x.mH) / 2


class FunmhGradOpMaker(GradOpMaker, op=Funmh):
    def apply(self, op: ForwardOp) -> Gradients:
        v, w, grad = op.Eigenvectors, op.Eigenvalues, op.grad("Out")
        gradients: dict[str, object] = dict.fromkeys(["Eigenvectors", "Eigenvalues", "Values", "X", "Captured", "f"])
        if (function := _function_of(op)) is None:
            image = _hermitian_part(grad) @ v
            return gradients | {
                "Eigenvectors": 2 * image * op.Values[..., None, :],
                "Values": ops.sum(v.conj() * image, -2),
            }
        if op.needs("X"):
            gradients["X"] = FunmhGrad.call(v, w, op.Values, op.X, None, first_differences(function), grad, op.f)
        # A partial derivative of f is a matrix function too, so this can be differentiated again at a tie.
        gradients["f"] = _captured_gradients(
            op, function, _hermitian_part(grad).conj(), lambda h: _funmh_node(op.X, v, h)
        )
        return gradients


class FunmhGrad(SpectralFunction, type="funmh_grad", linear_in=["Out_GRAD"]):
    """The Hermitian gradient of `funmh`: V (D ∘ H) Vᴴ, where H is the Hermitian part of Vᴴ dOut V.

    Only those three inputs are read. The others lead the second derivative back to the function.
    """

    Differences = Input("... N N", dtype=real_of("Eigenvectors"), doc="D: the function's divided differences.")
    Out_GRAD = Input("... N N", dtypes=INEXACT)
    f = _function_slot()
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
            ["Eigenvectors", "Eigenvalues", "Values", "X", "Captured", "Differences", "f"]
        )
        weighed = _hermitian_part(d * second)
        gradients["Out_GRAD"] = v @ weighed @ v.mH
        if (function := _function_of(op)) is None:
            inner = d * first
            v_grad = grad @ v @ inner.mH + grad.mH @ v @ inner + 2 * _hermitian_part(op.Out_GRAD) @ v @ weighed
            return gradients | {"Eigenvectors": v_grad, "Differences": first.conj() * second}
        second = _hermitian_part(second)
        if op.needs("X"):
            unit = curvature_unit(w)
            terms = second_differences(function, d, unit) * first[..., None] * (second / unit)[..., None, :, :]
            mixed = ops.sum(terms, -2)
            gradients["X"] = v @ (mixed + mixed.mH) @ v.mH
        gradients["f"] = _captured_gradients(op, function, (first.conj() * second).real, first_differences)
        return gradients


def _for_all(
    batch: Batch, op: type[OpMaker], matrices: dict[str, Mapped | None], w: Mapped, values: Mapped, f: Closure | None
) -> Operand:
    """The nodes of `f` broadcast, so they serve a batch as they are."""
    ranks = [x.meta.ndim - 1 for x in matrices.values() if x is not None]
    rank = max(w.meta.ndim, values.meta.ndim, *ranks)

    def aligned(x: Mapped | None, ndim: int = rank) -> Any:
        return x and (batch.full(x, ndim) if x.is_batched else x.value)

    # Whatever has the batch, one input that the kernel reads must have it.
    if (v := matrices["Eigenvectors"]) and not any(x and x.is_batched for x in (v, matrices.get("Out_GRAD"))):
        matrices = matrices | {"Eigenvectors": Mapped(batch.full(v), True)}
    captured = [aligned(value) for value in f.captured] if f else []
    result: Operand = op.call(
        Eigenvalues=aligned(w),
        Values=aligned(values),
        f=f and (lambda points: f.graph.replay([points, *captured])),
        **{name: aligned(x, rank + 1) for name, x in matrices.items()},
    )
    return result


@batch_rule(Funmh)
def funmh_for_all(
    batch: Batch,
    Eigenvectors: Mapped,
    Eigenvalues: Mapped,
    Values: Mapped,
    X: Mapped | None,
    Captured: list[Mapped],
    f: Closure | None,
) -> Operand:
    return _for_all(batch, Funmh, {"Eigenvectors": Eigenvectors, "X": X}, Eigenvalues, Values, f)


@batch_rule(FunmhGrad)
def funmh_grad_for_all(
    batch: Batch,
    Eigenvectors: Mapped,
    Eigenvalues: Mapped,
    Values: Mapped,
    X: Mapped | None,
    Captured: list[Mapped],
    Differences: Mapped,
    Out_GRAD: Mapped,
    f: Closure | None,
) -> Operand:
    matrices = {"Eigenvectors": Eigenvectors, "X": X, "Differences": Differences, "Out_GRAD": Out_GRAD}
    return _for_all(batch, FunmhGrad, matrices, Eigenvalues, Values, f)
