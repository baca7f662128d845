"""A mistake in a declaration fails where it is made, and registers nothing."""

import typing

import numpy as np
import pydantic
import pytest

import opdef
from opdef import ops

SLOTS = "X = Input('...', dtypes=FLOATING); Out = Output('...'); "


def execute(source, **names):
    names |= {**vars(typing), **vars(opdef), "__name__": "notebook", "np": np, "pydantic": pydantic}
    exec(compile(source, "<cell>", "exec", dont_inherit=True), names)
    return names


def declare(body, keywords="type='mine'"):
    return execute(f"class Mine(OpMaker, {keywords}): {body}")["Mine"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("X = Input('N')", "at least one Output"),
        ("X = Input('N'); Out = Output('M')", "mine: output Out uses 'M', which no required input binds"),
        ("X = Input('N'); Out = Output('... N')", "uses '...', which no required input binds"),
        ("X = Input('N'); Y = Input('M', optional=True); Out = Output('M')", "no required input binds"),
        ("X = Input('2*N'); Out = Output('')", "uses N in 2*N before anything binds it"),
        ("X = Input('N ...')", "'...' must come first"),
        ("X = Input('... *S')", "two runs of dims"),
        ("X = Input('[N, N]')", "set apart by spaces"),
        ("X = Input('N -1')", "negative dim"),
        ("X = Input(['N'])", "a shape pattern is a string"),
        ("X = Input(dtypes=['flaot32'])", "did you mean 'float32'?"),
        ("X = Input(dtypes=[])", "dtypes is empty"),
        ("X = Input(dtype='float32')", "write dtypes=['float32']"),
        ("X = Input(domain='positive')", "such as opdef.POSITIVE"),
        ("X = Input(); Out = Output(dtype=X)", "same_as(X)"),
        ("X = Input(); Out = Output(dtype=real_of('Z'))", "there is no input 'Z'"),
        ("X = Input(); Out = Output(updates='X')", "takes the Input itself"),
        ("Out = Output('3')", "needs a dtype"),
        ("X = Y = Input(); Out = Output()", "declare each slot by itself"),
        ("In = Input(); Out = Output()", "give the slot another with arg="),
        (SLOTS + "Y = Input(),", "Y ends in a comma"),
        (SLOTS + "Y: Input()", "colon in place of `=`"),
        (SLOTS + "x: int = 1", "'x' is used twice"),
        (SLOTS + "grad: int = 1", "'grad' is reserved"),
        (SLOTS + "k = Attr(1)", "attr k needs a type"),
        (SLOTS + "k: float = Attr(-1.0, gt=0)", "mine: the default of attr k cannot be -1.0: it should be greater"),
        (SLOTS + "k: Literal['a', 'b'] = 'c'", "the default of attr k cannot be 'c': it should be 'a' or 'b'"),
        (SLOTS + "k: int = 1.5", "the default of attr k cannot be 1.5"),
        (SLOTS + "k: float = Attr(1.0, gte=0)", "no constraint 'gte'"),
        (SLOTS + "k: float = Attr(1.0, gt='a')", "cannot have the constraints"),
        (SLOTS + "k: str = Attr('a', gt=0)", "attr k is declared wrongly"),
        (SLOTS + "k: float = pydantic.Field(1.0, gt=0)", "with opdef.Attr"),
        (SLOTS + "k: np.ndarray", "attr k cannot have the type"),
        (SLOTS + "k: 'Nope' = 1", "name 'Nope' is not defined"),
    ],
)
def test_a_mistake_in_the_class_body(body, words):
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        declare(body)
    assert words in str(caught.value)
    assert "mine" not in dir(ops)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ("type='eigh'", "eigh: this op type is already defined by opdef.ops.linalg.eigh.Eigh"),
        ("type='my op'", "must be a Python identifier"),
        ("type='mine', diferentiable=False", "did you mean 'differentiable'?"),
        ("type='mine', differentiable='no'", "True or False"),
        ("type='mine', promote=True", "promote is a function"),
        ("type='mine', linear_in='X'", "write linear_in=['X']"),
        ("type='mine', linear_in=['Z']", "there is no input 'Z'"),
        ("type='mine', kernel_dtype='Z'", "there is no input 'Z'"),
        ("type='mine', skips_zero=['X']", "needs two inputs"),
        ("type='mine', version=0", "from 1 up"),
    ],
)
def test_a_mistake_in_the_class_statement(keywords, words):
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        declare(SLOTS, keywords)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "kernel(Mine)(lambda X, *, k: X)",
            "mine: the kernel <lambda> must take (ctx, X, *, k), but it takes (X, *, k)",
        ),
        ("kernel(Mine)(lambda ctx, x, *, k: x)", "but it takes (ctx, x, *, k)"),
        ("kernel(Mine)(lambda ctx, X: X)", "but it takes (ctx, X)"),
        ("kernel(Mine)(lambda ctx, X, *, k, extra=1: X)", "but it takes (ctx, X, *, k, extra)"),
        ("kernel(Mine)(lambda ctx, X, k, /: X)", "but it takes (ctx, X, k, /)"),
        ("kernel(Mine)(lambda ctx, X, *k: X)", "but it takes (ctx, X, *k)"),
        ("kernel(Mine, when=True)(lambda ctx, X, k: X)", "`when` must be a function of (X, *, k)"),
        ("kernel(Mine, dtypes=['int32'])", "lists int32, but the op accepts float32, float64"),
        ("kernel(Mine, dtypes=[])", "dtypes is empty"),
        ("kernel(Mine, layout='dense')", "'any' or 'strided'"),
        ("kernel(Mine, backend='CPU')", "not 'CPU'"),
        ("kernel(lambda ctx, X: X)", "is not an op"),
        ("infer_shape(Mine)(lambda ctx, X, k: X)", "InferShape function <lambda> must take (X, *, k)"),
        ("composite(Mine)(lambda X: X)", "composite <lambda> must take (X, *, k)"),
        ("invariants(Mine)(lambda X, k: X)", "must take (Out, *, k)"),
        ("samples(Mine)(lambda: [])", "must take (draw)"),
        ("upgrade(Mine, from_version=1)", "no version 1 to upgrade from"),
        ("class Rule(GradOpMaker, op=Mine):\n def backward(self, op): ...", "must define apply(self, op)"),
        ("class Rule(GradOpMaker, op=ops.mine):\n def apply(self, op): ...", "is not an op"),
        ("Mine([1.0])", "apply it with Mine.call"),
    ],
)
def test_a_function_that_does_not_match_the_schema(source, words):
    op = declare(SLOTS + "k: float = 1.0")
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        execute(source, Mine=op)
    assert words in str(caught.value)
    assert not any([op.schema.kernels, op.schema.infer, op.schema.composite, op.schema.grad_maker])


def test_a_base_class_passes_on_its_slots_attrs_and_traits():
    class Base(opdef.OpMaker, differentiable=False):
        X = opdef.Input("...", dtypes=np.float64)
        Out = opdef.Output("...")
        k: float = 1.0

    class Shift(Base, type="shift"):
        k: float = 2.0

    opdef.kernel(Shift)(lambda ctx, X, **attrs: X + attrs["k"])
    result = ops.shift(opdef.to_tensor(1.0, requires_grad=True))
    assert (result.item(), result.requires_grad) == (3, False)
