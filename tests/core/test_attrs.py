import enum
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pydantic
import pytest

import opdef
from tests.helpers import build


class Edge(enum.Enum):
    CLAMP = "clamp"
    WRAP = "wrap"


class Span(NamedTuple):
    low: float
    high: float


@pytest.fixture
def op():
    class Many(opdef.OpMaker, type="many", differentiable=False):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")
        factor: float = opdef.Attr(1.0, gt=0)
        count: int | None = opdef.Attr(None, le=3)
        flag: bool = False
        mode: Literal["L", "U"] = "L"
        sign: Literal[1, -1] = 1
        axes: list[int] = opdef.Attr([], max_length=2)
        edge: Edge = Edge.CLAMP
        span: Span = Span(0.0, 1.0)
        weights: dict[str, float] = opdef.Attr({"a": 1.0})
        dtype: opdef.DTypeAttr = opdef.Attr("float32", keyword_only=True)

    opdef.kernel(Many)(lambda ctx, X, **attrs: X * attrs["factor"] + attrs["span"].high + attrs["weights"]["a"])
    return Many


def attrs_of(op, *args, **attrs):
    return build(lambda x: op.call(x, *args, **attrs), 1.0)[0].ops[0].attrs


@pytest.mark.parametrize(
    ("name", "given", "held"),
    [
        ("factor", 2, 2.0),
        ("factor", np.float32(0.5), 0.5),
        ("count", np.uint8(3), 3),
        ("flag", np.True_, True),
        ("mode", np.str_("U"), "U"),
        ("axes", [0, np.int64(1)], (0, 1)),
        ("axes", (0, 1), (0, 1)),
        ("axes", np.arange(2), (0, 1)),
        ("edge", "wrap", Edge.WRAP),
        ("span", [1, 2], Span(1.0, 2.0)),
        ("dtype", np.int8, np.dtype("int8")),
    ],
)
def test_an_accepted_value_is_held_in_one_form(op, name, given, held):
    found = attrs_of(op, **{name: given})[name]
    assert (found, type(found)) == (held, type(held))


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"factor": "1"}, "many: attr factor cannot be '1': it should be a valid number"),
        ({"factor": True}, "attr factor cannot be True"),
        ({"factor": 0}, "it should be greater than 0"),
        ({"factor": np.nan}, "it should be greater than 0"),
        ({"factor": opdef.to_tensor(2.0)}, "attr factor takes a plain value, not the tensor"),
        ({"count": 1.0}, "it should be a valid integer"),
        ({"count": 4}, "less than or equal to 3"),
        ({"flag": 1}, "it should be a valid boolean"),
        ({"mode": "l"}, "it should be 'L' or 'U'"),
        ({"sign": True}, "it should be 1 or -1"),
        ({"axes": 0}, "it should be a list or tuple"),
        ({"axes": [0, 1, 2]}, "at most 2 items"),
        ({"factr": 2}, "did you mean 'factor'?"),
        ({"Mode": "L"}, "did you mean 'mode'?"),
    ],
)
def test_a_refused_value(op, attrs, words):
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        attrs_of(op, **attrs)
    assert words in str(caught.value)


def test_attrs_follow_the_inputs_by_position(op):
    assert [*attrs_of(op, 2, 3).values()][:3] == [2, 3, False]
    with pytest.raises(opdef.InvalidArgumentError, match="factor was given twice"):
        attrs_of(op, 2, factor=2)


def test_a_later_change_to_a_list_or_dict_does_not_reach_the_node(op):
    axes, weights = [0], {"a": 2.0}
    held = attrs_of(op, axes=axes, weights=weights)
    axes[0] = weights["a"] = 9
    assert (held["axes"], held["weights"]) == ((0,), {"a": 2.0})


def test_each_kind_of_attr_runs_and_survives_saving(op):
    assert opdef.testing.check_op(op, quick=True).passed["save and load"]


@pytest.mark.parametrize(
    ("kind", "constraints", "wrap"),
    [
        (opdef.DimAttr, {"ge": 2}, lambda dim: dim),
        (opdef.DimAttr | None, {"ge": 2}, str),
        (list[Annotated[opdef.DimAttr, pydantic.Field(ge=2)]], {}, lambda dim: [dim]),
    ],
)
def test_a_symbolic_dim_meets_its_constraints_once_it_has_a_size(kind, constraints, wrap):
    class Size(opdef.OpMaker, type="size_of", differentiable=False):
        X = opdef.Input("N", dtypes=["float64"])
        Out = opdef.Output("N")
        size: kind = opdef.Attr(**constraints)

    opdef.kernel(Size)(lambda ctx, X, *, size: X * size)
    program, _, out = build(lambda x: Size.call(x, size=wrap(x.shape[0])), np.ones(3), symbolic=True)
    assert opdef.Executor().run(program, {"x0": np.ones(3)}, [out])[0].tolist() == [3, 3, 3]
    with pytest.raises(
        opdef.InvalidArgumentError, match=r"size_of: attr size cannot be .*1.*greater than or equal to 2"
    ):
        opdef.Executor().run(program, {"x0": np.ones(1)}, [out])
    with pytest.raises(opdef.InvalidArgumentError, match="greater than or equal to 2"):
        Size.call(np.ones(3), size=wrap(1))
