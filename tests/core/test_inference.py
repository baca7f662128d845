"""InferShape over symbolic dims, from patterns or from a function."""

import numpy as np
import pytest

import opdef
from opdef import ops


def inferred(function, *shapes, dtype="float64"):
    with opdef.program_guard(opdef.Program()):
        return function(*(opdef.data(f"x{index}", shape, dtype) for index, shape in enumerate(shapes)))


def pattern_op(signature):
    inputs, output = signature.split("->")
    slots = {f"X{index}": opdef.Input(pattern) for index, pattern in enumerate(inputs.split(";"))}
    return type("Shaped", (opdef.OpMaker,), {**slots, "Out": opdef.Output(output)}, type="shaped")


@pytest.mark.parametrize(
    ("signature", "shapes", "expected"),
    [
        ("... N N -> ... N", [["B", 3, "M"]], "[B, 3]"),
        ("... M K; ... K N -> ... M N", [["B", 1, 2, "K"], [5, "K", 4]], "[B, 5, 2, 4]"),
        ("... 3 -> ...", [["B", "C"]], "[B]"),
        ("M N -> min(M, N - 1) (M + 1) // 2", [["H", "W"]], "[min(H, W - 1), (H + 1) // 2]"),
        ("M N -> min(M, N - 1) (M + 1) // 2", [[5, 3]], "[2, 3]"),
        ("N; 2*N -> N*N", [[3], ["K"]], "[9]"),
        ("N *S C -> C *S", [[1, 2, "B", 4]], "[4, 2, B]"),
        ("*S; *S -> *S", [["B", 2], [3, "C"]], "[3, 2]"),
        ("... M? K; K -> ... M?", [[3], [3]], "[]"),
    ],
)
def test_a_pattern_gives_the_shape(signature, shapes, expected):
    assert str(inferred(pattern_op(signature).call, *shapes).meta) == f"float64{expected}"


@pytest.mark.parametrize(
    ("signature", "shapes", "words"),
    [
        ("... N N -> ... N", [[3]], "its rank is 1, not at least 2"),
        ("N -> N", [[1, 1]], "its rank is 2, not 1"),
        ("N; N -> N", [["B"], ["B + 1"]], "N is B, then B + 1"),
        ("... 3 -> ...", [[2]], "2 is not 3"),
        ("N; 2*N -> N", [[3], [5]], "5 is not 6"),
        ("...; ... -> ...", [[2], [3]], "[2] and [3] do not broadcast"),
        ("*S; *S -> *S", [[1], [3]], "*S is [1], then [3]"),
        ("N -> N - 2", [[1]], "too small"),
    ],
)
def test_what_is_provably_wrong_is_refused(signature, shapes, words):
    with pytest.raises(opdef.InvalidArgumentError) as caught:
        inferred(pattern_op(signature).call, *shapes)
    assert words in str(caught.value)


def test_concatenation_adds_symbolic_dims():
    assert str(inferred(lambda *parts: ops.concat(parts), ["B", 3], ["B", 3]).meta) == "float64[2*B, 3]"


@pytest.mark.parametrize(
    ("given", "real", "complex_"), [("float32", "float32", "complex64"), ("complex128", "float64", "complex128")]
)
def test_the_dtype_of_an_output(given, real, complex_):
    class Typed(opdef.OpMaker, type="typed"):
        X = opdef.Input("", dtypes=opdef.INEXACT)
        Same = opdef.Output("")
        Real = opdef.Output("", dtype=opdef.real_of(X))
        Complex = opdef.Output("", dtype=opdef.complex_of(X))
        Count = opdef.Output("", dtype="int32")

    results = inferred(Typed.call, [], dtype=given)
    assert results._fields == ("same", "real", "complex", "count")
    assert [result.dtype for result in results] == [given, real, complex_, "int32"]


def test_a_function_takes_over_with_optional_and_variadic_slots():
    class Scatter(opdef.OpMaker, type="scatter", differentiable=False):
        X = opdef.Input(variadic=True)
        Bias = opdef.Input("", optional=True)
        Parts = opdef.Output(variadic=True)
        Used = opdef.Output(optional=True)
        times: int = 2

    @opdef.infer_shape(Scatter)
    def infer(X, Bias, *, times):
        return [opdef.TensorMeta((times * x.shape[0],), x.dtype) for x in X], Bias

    @opdef.kernel(Scatter)
    def scatter(ctx, X, Bias, *, times):
        return [np.tile(x, times) for x in X], None if Bias is None else Bias.copy()

    parts, used = inferred(lambda a, b: Scatter.call([a, b], times=3), ["B"], [2])
    assert ([str(part.meta) for part in parts], used) == (["float64[3*B]", "float64[6]"], None)
    (part,), used = Scatter.call([[1.0, 2.0]], bias=5)
    assert (part.numpy().tolist(), used.item()) == ([1, 2, 1, 2], 5)
