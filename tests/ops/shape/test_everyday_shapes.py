"""The ops that move elements or make them from attrs, with known and with symbolic sizes."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, gradient, run

X = np.arange(1, 13, dtype="float32").reshape(2, 6)
MOVES = [
    lambda np, x: np.pad(x, 1),
    lambda np, x: np.pad(x, [2], constant_values=-float("inf")),
    lambda np, x: np.pad(x, [(0, x.shape[0]), (3, 0)]),
    lambda np, x: np.pad(x[:0], (1, 2)),
    *(lambda np, x, mode=mode: np.pad(x, (1, 7), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    lambda np, x: np.pad(x, 0, "wrap"),
    lambda np, x: np.split(x, 3, 1)[1],
    lambda np, x: np.split(x, 1)[0],
    lambda np, x: np.concat(np.split(x, [4, 1, -1, 9], -1), axis=1),
    lambda np, x: np.split(x, [x.shape[0]], 1)[1],
    lambda np, x: np.split(x[:0], 2)[1],
    lambda np, x: np.expand_dims(x, (-1, 1)),
    lambda np, x: np.squeeze(x[None, :1], (0, 1)),
    lambda np, x: np.squeeze(np.reshape(x, (1, 12, 1))),
    lambda np, x: np.transpose(np.reshape(x, (-1, 2, 3)), (1, -1, 0)),
    lambda np, x: np.broadcast_to(x[:, None], (2, 2, 3, 6)),
    lambda np, x: np.stack([x, x[::-1]], -2),
    lambda np, x: np.diagonal(x, 3),
    lambda np, x: np.diagonal(x[None], -1, -1, 1),
    lambda np, x: np.where(x > 4, x, x[0]),
    lambda np, x: x[-1, None, 9:-9:-2],
    lambda np, x: x[..., x.shape[0] : -1 : 2],
]
SOURCES = [
    lambda np, x: np.full(x.shape, 2),
    lambda np, x: np.full(3, True),
    lambda np, x: np.full((), complex(1, -float("inf"))),
    lambda np, x: np.full((2, 0), float("nan"), "float16"),
    lambda np, x: np.full(2, x.shape[1], "float32"),
    lambda np, x: np.full(2, 2**64 - 1, "uint64"),
    lambda np, x: np.full(2, 1.0, "int8"),
    lambda np, x: np.zeros((x.shape[1], 2)),
    lambda np, x: np.ones(2, "bool"),
    lambda np, x: np.zeros_like(x),
    lambda np, x: np.ones_like(x, "int32"),
    lambda np, x: np.full_like(x, 0.1),
    lambda np, x: np.arange(x.shape[1]),
    lambda np, x: np.arange(x.shape[1], -x.shape[0], -3, "float32"),
    lambda np, x: np.arange(x.shape[1], x.shape[0]),
    lambda np, x: np.arange(1, 1.3, 0.1),
    lambda np, x: np.arange(0, 1, 0.3),
    lambda np, x: np.arange(2**62, 2**62 + 3),
    lambda np, x: np.arange(256, dtype="uint8"),
    lambda np, x: x / x.shape[0] + (x.shape[0] * x.shape[1] - 1),
]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("function", MOVES + SOURCES)
def test_values_match_numpy(function, symbolic):
    np.testing.assert_array_equal(run(lambda x: function(ops, x), X, symbolic=symbolic), function(np, X), strict=True)


@pytest.mark.parametrize("function", MOVES)
def test_the_gradient_gathers_the_weights_of_each_elements_copies(rng, function):
    moved = function(np, X)
    weights = rng.integers(1, 100, moved.shape).astype("float32")
    expected = np.reshape([weights[moved == value].sum() for value in X.flat], X.shape)
    np.testing.assert_array_equal(gradient(lambda x: function(ops, x) * weights, X, symbolic=True), expected)


def test_attrs_of_every_kind_survive_saving(tmp_path):
    program, feed, outputs = build(lambda x: [function(ops, x) for function in MOVES + SOURCES], X, symbolic=True)
    opdef.save(program, tmp_path / "program.json", fetch_list=outputs)
    results = opdef.Executor().run(opdef.load(tmp_path / "program.json"), feed)
    for function, result in zip(MOVES + SOURCES, results, strict=True):
        np.testing.assert_array_equal(result, function(np, X), strict=True)


def test_numbers_that_python_calls_equal_stay_apart():
    results = run(
        lambda x: [1 / ops.full((), value) for value in (0.0, -0.0)] + [ops.full((), 1), ops.full((), 1.0)], X
    )
    assert results[:2] == [np.inf, -np.inf]
    assert [result.dtype for result in results[2:]] == ["int64", "float64"]


def test_a_range_of_huge_integers_is_exact():
    assert run(lambda x: ops.arange(0, 2**62 + 1, 2**61), X).tolist() == [0, 2**61, 2**62]


def test_symbolic_shapes_stay_readable():
    with opdef.program_guard(opdef.Program()):
        x = opdef.data("x", ["B", "2*N"])
        assert ops.pad(x, (1, 2)).shape == ("B + 3", "2*N + 3")
        assert [piece.shape for piece in ops.split(x, 2, 1)] == [("B", "N")] * 2
        assert ops.arange(x.shape[0]).shape == ("B",)
        with pytest.raises(opdef.UnimplementedError, match="B may or may not be 1; pass axis"):
            ops.squeeze(x)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.pad(x, -1), "negative width"),
        (lambda x: ops.pad(x, 1 - x.shape[0]), "negative width"),
        (lambda x: ops.pad(x, [(1, 1)] * 3), "3 pairs, but X has 2 dims"),
        (lambda x: ops.pad(x, (1, 2, 3)), "attr pad_width cannot be"),
        (lambda x: ops.pad(x, 1.5), "attr pad_width cannot be"),
        (lambda x: ops.pad(x[:0], 1, "edge"), "dim 0 of X is empty"),
        (lambda x: ops.pad(x, 1, "edge", constant_values=1), "takes no constant_values"),
        (lambda x: ops.pad(x, 1, constant_values=1j), "constant_values is 1j, which float32 cannot hold"),
        (lambda x: ops.split(x, 4, 1), "size 6, which is no multiple of 4"),
        (lambda x: ops.split(x, 0), "sections must be from 1"),
        (lambda x: ops.squeeze(x, 0), "dim 0 of X must have size 1"),
        (lambda x: ops.expand_dims(x, (0, 0)), "names a dim twice"),
        (lambda x: ops.full(-1, 0), "negative dim"),
        (lambda x: ops.full(2, 1.5, "int32"), "1.5, which int32 cannot hold"),
        (lambda x: ops.full(2, 50 * x.shape[1], "int8"), "300, which int8 cannot hold"),
        (lambda x: ops.full(2, [1, 2]), "one number or a dim"),
        (lambda x: ops.full(2, "1"), "one number or a dim"),
        (lambda x: ops.full(2, x), "one number or a dim"),
        (lambda x: ops.arange(0, 3, 0), "step other than 0"),
        (lambda x: ops.arange(0, 1e308, 1e-10), "too many steps"),
        (lambda x: ops.arange(2**63 - 1, 2**63 + 2, dtype="uint64"), "fit in int64"),
        (lambda x: ops.arange(np.inf), "finite real number"),
        (lambda x: ops.arange(50 * x.shape[1], dtype="int8"), "299, which int8 cannot hold"),
        (lambda x: ops.arange(0, 3, 0.5, "int32"), "0.5, which int32 cannot hold"),
    ],
)
def test_refusals(function, message, symbolic):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        run(function, X, symbolic=symbolic)
