"""Shape patterns, through ops declared with them."""

import random

import numpy as np
import pytest

import opdef


def declare(signature):
    """An op from "inputs, separated by commas -> output". A comma inside a pattern is written as ";"."""
    inputs, output = (side.split(",") for side in signature.split("->"))
    slots = {f"X{index}": opdef.Input(pattern.replace(";", ",")) for index, pattern in enumerate(inputs)}
    slots["Out"] = opdef.Output(output[0].replace(";", ","))
    return type("Patterned", (opdef.OpMaker,), slots, type="patterned")


def inferred(op, *shapes):
    with opdef.program_guard(opdef.Program()):
        return op.call(*(opdef.data(f"x{index}", shape) for index, shape in enumerate(shapes))).shape


@pytest.mark.parametrize(
    ("signature", "shapes", "expected"),
    [
        ("... N N -> ... N", [["B", "K", "K"]], ("B", "K")),
        ("... N N -> ... N", [["K", 3]], (3,)),
        ("... M N -> ... min(M; N)", [[2, "N", "M"]], (2, "min(M, N)")),
        ("M N -> N M", [["N", "M"]], ("M", "N")),
        ("... N, ... N -> ...", [[5, 1, 3], ["B", 3]], (5, "B")),
        ("..., ... -> ...", [["A"], ["B"]], ("broadcast(A, B)",)),
        ("N *S 2 -> *S 2*N", [["B", 4, 5, 2]], (4, 5, "2*B")),
        ("*S, *S -> *S", [["B", 3], [2, "C"]], (2, 3)),
        ("N, N + 1 -> (N + 1) // 2  N*N", [[4], [5]], (2, 16)),
        ("N, 2*N -> N", [["B"], ["C"]], ("B",)),
        (" -> 3", [[]], (3,)),
    ],
)
def test_outputs_follow_from_inputs(signature, shapes, expected):
    assert inferred(declare(signature), *shapes) == expected


@pytest.mark.parametrize(
    ("signature", "shapes", "message"),
    [
        (
            "... N N -> N",
            [["B", 3, 4]],
            "X0 must have shape [..., N, N], but 'x0' has shape [B, 3, 4] (N is 3, then 4)",
        ),
        ("... N N -> N", [["K", "K + 1"]], "N is K, then K + 1"),
        ("... N N -> N", [[3]], "its rank is 1, not at least 2"),
        ("N -> N", [[3, 3]], "its rank is 2, not 1"),
        ("N 3 -> N", [[3, "2*B"]], "2*B is not 3"),
        ("..., ... -> ...", [[2], [3]], "[2] and [3] do not broadcast"),
        ("*S, *S -> *S", [[1], [3]], "*S is [1], then [3]"),
        ("N -> N - 3", [[2]], "the inputs are too small"),
        ("N -> 6 // N", [[0]], "divided by zero"),
        ("... -> ... 2", [[1] * 64], "at most 64 dims"),
    ],
)
def test_what_is_provably_wrong_is_refused_each_time(signature, shapes, message):
    op = declare(signature)
    for _ in range(2):
        with pytest.raises(opdef.OpdefError) as refusal:
            inferred(op, *shapes)
        assert message in str(refusal.value)
        assert str(refusal.value).startswith("patterned: ")


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("N ... -> N", "'...' must come first"),
        ("... *S -> ...", "two runs"),
        ("N -1 -> N", "negative dim"),
        ("N -> M", "uses 'M', which no required input binds"),
        ("N -> ... N", "uses '...', which no required input binds"),
        ("2*N -> N", "before anything binds it"),
        ("N; N -> N", "set apart by spaces"),
        ("(N -> N", "is not a dim"),
    ],
)
def test_a_wrong_pattern_fails_where_it_is_declared(signature, message):
    with pytest.raises(opdef.InvalidArgumentError) as refusal:
        declare(signature)
    assert message in str(refusal.value)


def test_an_infer_shape_function_added_later_takes_over():
    op = declare("N -> N")
    assert inferred(op, [3]) == (3,)
    opdef.infer_shape(op)(lambda X0: opdef.TensorMeta((7,), X0.dtype))
    assert inferred(op, [3]) == (7,)


def test_batch_dims_and_optional_dims_agree_with_numpy():
    op, draw = declare("... M? K, ... K N? -> ... M? N?"), random.Random(0)
    agreed = 0
    for _ in range(300):
        shapes = [draw.choices([0, 1, 1, 2, 2, 2], k=draw.randint(0, 4)) for _ in range(2)]
        try:
            expected = np.matmul(*map(np.ones, shapes)).shape
        except ValueError:
            with pytest.raises(opdef.InvalidArgumentError):
                inferred(op, *shapes)
        else:
            assert inferred(op, *shapes) == expected
            agreed += 1
    assert agreed > 50


def test_any_pattern_gives_a_shape_or_an_opdef_error():
    draw = random.Random(0)
    pieces = [*["N", "M", "...", "*S", "N?", "2"] * 4, *"*+-%()?;.\0", "//", "0", "min(", "in", "9" * 30]

    def pattern():
        return "".join(piece + draw.choice(["", " ", " ", " "]) for piece in draw.choices(pieces, k=draw.randint(0, 3)))

    accepted = 0
    for _ in range(2500):
        try:
            op = declare(f"{pattern()} -> {pattern()}")
            shape = inferred(op, draw.choices([0, 2, 2, "B"], k=draw.randint(0, 3)))
        except opdef.OpdefError:
            continue
        assert all(isinstance(dim, opdef.Dim) or dim >= 0 for dim in shape)
        accepted += 1
    assert accepted > 50
