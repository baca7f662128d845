"""Symbolic dims. Python's own integer arithmetic is the oracle."""

import itertools
import pickle
import random

import numpy as np
import pytest

import opdef
from opdef import max_dim, min_dim
from opdef.core.dim_parser import as_dim, parse_dim
from opdef.core.dims import bounds, broadcast_dims, provably_differ, substitute
from opdef.core.meta import as_shape

B, M, N = map(parse_dim, "BMN")
SIZES = [dict(zip("BMN", sizes, strict=True)) for sizes in itertools.product([0, 1, 2, 7], [0, 1, 5], [0, 3, 12])]


def random_expression(draw, depth):
    """Text that is both a dim and Python."""
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(["B", "M", "N", str(draw.randint(0, 6))])
    a, b = random_expression(draw, depth - 1), random_expression(draw, depth - 1)
    divisor = draw.choice([1, 2, 3, 4, 6, -2, "(M + 1)", "(2*N + 1)"])
    forms = [f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"min({a}, {b})", f"max({a}, {b})", f"(-{a})"]
    return draw.choice([*forms, f"({a} // {divisor})", f"({a} % {divisor})"])


@pytest.mark.parametrize("seed", range(3))
def test_simplifying_printing_and_bounding_never_change_a_value(seed):
    draw = random.Random(seed)
    for _ in range(60):
        text, other_text = random_expression(draw, 3), random_expression(draw, 2)
        dim, other = parse_dim(text), parse_dim(other_text)
        assert parse_dim(str(dim)) == dim, text
        low, high = bounds(dim)
        differs = provably_differ(dim, other)
        for sizes in draw.sample(SIZES, 8):
            expected = eval(text, dict(sizes))
            assert substitute(dim, sizes) == expected, (text, sizes)
            assert substitute(substitute(dim, {"B": sizes["B"]}), sizes) == expected, (text, sizes)
            assert low <= expected <= high, (text, sizes)
            assert not (differs and expected == eval(other_text, dict(sizes))), (text, other_text, sizes)


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (B + B, "2*B"),
        (N * M - M * N + 3, "3"),
        ((N + 1) * (N - 1), "N*N - 1"),
        ((N + 1) // 2, "(N + 1) // 2"),
        ((2 * N + 1) // 2, "N"),
        (N // 2 // 3, "N // 6"),
        (B * M * N // M, "B*N"),
        ((4 * N + 3) % 2, "1"),
        (min_dim(M, N - 1), "min(M, N - 1)"),
        (min_dim(N, N + 1), "N"),
        (max_dim(N, 0), "N"),
        (max_dim(max_dim(N - 1, 0) - 1, 0), "max(N - 2, 0)"),
        (min_dim(min_dim(B, 1) + min_dim(M, 2), N), "min(B + 2, B + M, M + 1, N, 3)"),
        (min_dim(np.int32(3), 5), "3"),
        (np.int64(2) * B, "2*B"),
        (broadcast_dims(B, 1), "B"),
        (broadcast_dims(B, 3), "3"),
        (broadcast_dims(min_dim(N, 512), N), "N"),
        (broadcast_dims(min_dim(N, 512), M), "broadcast(M, min(N, 512))"),
        (broadcast_dims(min_dim(N, M), N), "broadcast(N, min(M, N))"),
        (broadcast_dims(N, broadcast_dims(M, N)), "broadcast(M, N)"),
    ],
    ids=str,
)
def test_canonical_forms(dim, text):
    assert str(dim) == text
    assert as_dim(text) == dim == pickle.loads(pickle.dumps(dim))
    assert hash(as_dim(text)) == hash(dim)


@pytest.mark.parametrize(
    ("a", "b", "differ"),
    [
        (N, N + 1, True),
        (2 * N, 2 * M + 1, True),
        (N + 3, 2, True),
        (min_dim(N, 3), 4, True),
        (N, M, False),
        (2 * N, N, False),
    ],
    ids=str,
)
def test_only_what_holds_for_every_size_is_proved(a, b, differ):
    assert provably_differ(a, b) == provably_differ(b, a) == differ


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("in", "in"),
        ("2 * lambda", "2*lambda"),
        (" B\t+\n1", "B + 1"),
        ("Gro\u0308ße", "Größe"),
        ("min", "min"),
        ("007", 7),
    ],
)
def test_dims_as_people_type_them(typed, read):
    assert as_dim(typed) == read


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "B +",
        "2B",
        "B/2",
        "B**2",
        "1.5",
        "1e3",
        "batch size",
        "B # rows",
        "None",
        "?",
        "B.real",
        "abs(B)",
        "min()",
        1.0,
        True,
    ],
)
def test_what_is_no_dim_is_refused(typed):
    with pytest.raises(opdef.InvalidArgumentError, match="a dim"):
        as_dim(typed)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([-2], "negative dim -2"),
        (["-N - 1"], "negative dim"),
        (["N // 0"], "divided by zero"),
        ("B", "a list of dims"),
        (np.array(3), "a list of dims"),
    ],
)
def test_what_is_no_shape_is_refused(shape, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        as_shape(shape)


@pytest.mark.parametrize("use", [bool, int, float, lambda dim: dim < 3, lambda dim: max(dim, 1)])
def test_a_dim_has_no_value_while_building(use):
    with pytest.raises(opdef.InvalidArgumentError, match="not known until the program is fed"):
        use(N)


@pytest.mark.parametrize("arguments", [(), ("N", 3), (N, 1.5), ([N, 3],)])
def test_min_dim_takes_only_dims(arguments):
    with pytest.raises(opdef.InvalidArgumentError, match="min_dim takes integers and the dims of variables"):
        min_dim(*arguments)


def test_any_text_gives_a_dim_that_reads_back_or_an_opdef_error():
    draw = random.Random(0)
    pieces = [*"BN012+-*%(),(). _'#\0é²٣\ud800", "//", "min(", "max(", "broadcast(", "if", "9" * 40, ")", "N", "+"]
    accepted = 0
    for _ in range(4000):
        text = "".join(draw.choices(pieces, k=draw.randint(1, 6)))
        try:
            (dim,) = as_shape([text])
        except opdef.OpdefError:
            continue
        assert as_dim(str(dim)) == dim, text
        accepted += 1
    assert accepted > 200
