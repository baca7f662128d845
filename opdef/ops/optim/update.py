"""What update ops share, the plainest one, and the op that ties them into one step."""

from opdef import (
    FLOATING,
    POSITIVE,
    Attr,
    Draw,
    Input,
    Operand,
    OpMaker,
    Output,
    TensorMeta,
    composite,
    infer_shape,
    same_as,
    samples,
)
from opdef.extend import DIFFERENTIABLE, DTypeRule, Samples, accumulator_dtype, real_dtype
from opdef.ops.math.reduction import widened

STATE_DTYPE = DTypeRule("Param", accumulator_dtype, "the dtype, but float32 for half precision, of")


class Update(OpMaker, differentiable=False):
    """One step for one parameter. Half precision is computed in float32, and rounded once."""

    Param = Input("*S", dtypes=DIFFERENTIABLE)
    Grad = Input("*S", dtypes=DIFFERENTIABLE, arg="gradient")
    LearningRate = Input("", dtypes=FLOATING, domain=POSITIVE, arg="lr")
    ParamOut = Output("*S", updates=Param, arg="param")
    weight_decay: float = Attr(
        0.0,
        ge=0,
        allow_inf_nan=False,
        keyword_only=True,
        doc="This multiple of the parameter is added to the gradient.",
    )


def decayed(param: Operand, grad: Operand, weight_decay: float) -> Operand:
    return widened(grad) + weight_decay * widened(param) if weight_decay else widened(grad)


def descended(param: Operand, lr: Operand, direction: Operand) -> Operand:
    return (param - lr.astype(real_dtype(direction.dtype)) * direction).astype(param.dtype)


class StoreParameter(OpMaker, type="store_parameter", differentiable=False, internal=True):
    """The value, with no gradient. A run that needs it also makes it the parameter's new value."""

    Param = Input("*S")
    Value = Input("*S", dtype=same_as(Param))
    Out = Output("*S", updates=Param)


@composite(StoreParameter)
def store_parameter(Param: Operand, Value: Operand) -> Operand:
    return Value


class Depend(OpMaker, type="depend", differentiable=False):
    """Returns `x`. A run that needs the result also performs the parameter updates that `dep` depends on."""

    X = Input()
    Dep = Input(dtypes=DIFFERENTIABLE, variadic=True)
    Out = Output()


@infer_shape(Depend)
def infer_depend(X: TensorMeta, Dep: list[TensorMeta]) -> TensorMeta:
    return X


@composite(Depend)
def depend(X: Operand, Dep: list[Operand]) -> Operand:
    # A run's updates are chosen from the program before this is expanded, so nothing is left to do.
    return X


@samples(Depend)
def depend_samples(draw: Draw) -> Samples:
    yield {"X": draw(2), "Dep": [draw(3, dtype="float32"), draw(dtype="float32")]}
