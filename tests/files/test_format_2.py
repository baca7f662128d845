"""Saved programs with bodies. Every later release must open them: never edit or regenerate them."""

import json
import math
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import scipy.linalg
import scipy.special

import opdef
from opdef.core import registry
from opdef.files.json_format import document

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "graph" / "format_2"
DOCUMENTS = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(SAMPLES.glob("*.json"))}


def loaded(name):
    return opdef.function(opdef.load(SAMPLES / f"{name}.json"))


@pytest.mark.parametrize("name", [name for name in DOCUMENTS if name != "own_op"])
def test_it_has_no_errors(name):
    assert [problem for problem in opdef.validate(SAMPLES / f"{name}.json") if problem.severity == "error"] == []


# `jsonschema` takes seconds for each of the long samples.
@pytest.mark.parametrize("name", ["scan", "control", "ties", "typed", "by_hand", "tensors"])
def test_it_fits_the_schema(name):
    schema = json.loads((ROOT / "schema" / "program.schema.json").read_text(encoding="utf-8"))
    jsonschema.validators.validator_for(schema)(schema).validate(DOCUMENTS[name])


def test_the_samples_hold_every_key_and_every_op_that_has_a_body():
    bodies = [block for one in DOCUMENTS.values() for block in one["blocks"][1:]]
    blocks = [block for one in DOCUMENTS.values() for block in one["blocks"]]
    nodes = [node for block in blocks for node in block["ops"]]
    entries = {
        document.Document: DOCUMENTS.values(),
        document.BodyEntry: bodies,
        document.VarEntry: [variable for block in blocks for variable in block["vars"]],
        document.OpEntry: nodes,
    }
    for model, found in entries.items():
        assert {field.alias or name for name, field in model.model_fields.items()} == set().union(*found)
    with_bodies = {node["type"] for node in nodes if "bodies" in node}
    assert {op.type for op in registry.all_ops() if op.bodies} <= with_bodies


def test_scan():
    # The product of x * factor over the factors, and its derivative in x.
    assert list(loaded("scan")(x=3.0, factors=np.array([2.0, 5]))) == [90, 60]


@pytest.mark.parametrize(("x", "expected"), [(4.0, [16 + 2, 4 + 1 / 4]), (0.25, [-0.25, -1])])
def test_control(x, expected):
    # Above 1, x doubled until it reaches 10, plus its root by Newton's method. Otherwise -x.
    np.testing.assert_allclose(loaded("control")(x=x), expected, 1e-9)


def test_ties():
    gradient_of_root, logarithm, large = loaded("ties")(a=np.diag([1.0, 1, 4]))
    np.testing.assert_allclose(gradient_of_root, [[0, 0.25, 0], [0.25, 0, 0], [0, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(logarithm, np.diag(np.log([1, 1, 4])), atol=1e-15)
    assert large.tolist() == [4]


def test_typed():
    assert opdef.Executor().run(opdef.load(SAMPLES / "typed.json"), {"x": [1, 2, 4]}) == [7]


def test_by_hand():
    small, count = opdef.Executor().run(opdef.load(SAMPLES / "by_hand.json"), {"x": [3, 6]})
    assert (small.tolist(), small.dtype, count, count.dtype) == ([3 / 8, 6 / 8], np.float32, 3, np.int8)


def test_tensors():
    # Each branch returns constants of its own, with the same names: a vector of each dtype, and then scalars.
    dtypes = (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
    )
    for flag, step in (False, 2), (True, 1):
        results = loaded("tensors")(flag=np.array(flag))
        assert [x.dtype.name for x in results[:15]] == dtypes.split()
        assert [x.tolist() for x in results[:15]] == [[0, 1, 1], *[[0, step, 2 * step]] * 14]
    scalars = [-math.inf, math.nan, complex(1, -math.inf), 2**63 - 1, -0.0]
    assert repr([x.item() for x in results[15:]]) == repr(scalars)


def test_nested():
    # Scans and branches in turn, 16 deep. The outermost takes two steps, and the innermost doubles what is positive.
    assert [loaded("nested")(x=x) for x in (3.0, -3.0)] == [12, 6]


def test_training():
    # Saved after one step on sum(xs) * sum(w * w) from w = [1, 2], with a rate of 1/4 and a momentum of 1/2.
    executor = opdef.Executor()
    assert executor.run(opdef.load(SAMPLES / "training.json"), {"xs": [0.25] * 4})[0] == 0.5**2 + 1**2
    assert executor.scope["poids/é"].tolist() == [0, 0]


@pytest.mark.parametrize("steps", [3, 0])
def test_sizes(steps):
    # A reversed scan adds up the positive entries of each row, and gives the total before each step.
    rows, k = np.array([[1.0, -2], [3, 4], [-5, -6]])[:steps], np.array([2, 0, 2])
    expected = [8, [7, 0, 0]] if steps else [0, []]
    expected += [[0, 2], [1, 0, 2], np.repeat(rows[:, 0], 2).tolist()]
    assert [x.tolist() for x in loaded("sizes")(rows=rows, k=k)] == expected


def test_batched():
    # Under vmap: x doubled until it reaches 10, its root by Newton's method, and their derivatives.
    expected = [[16, 18, 16], [16, 2, 1], [1, 3, 4], [1 / 2, 1 / 6, 1 / 8]]
    np.testing.assert_allclose(loaded("batched")(x=np.array([1.0, 9, 16])), expected, 1e-9)


def test_second_order():
    # At a tie, along t = [[0, 1], [1, 0]]: the first entry of (I + s t)² is 1 + s², and that of its exp is e cosh(s).
    # The last result is a first derivative of that entry of exp, by the same entry of the matrix.
    np.testing.assert_allclose(loaded("second_order")(a=np.eye(2)), [2, math.e, math.e], 1e-6)


def test_in_a_body():
    a, x = np.array([[2.0, 1], [1, 3]]), np.array([0.25, 0.5])
    # JAX's splits and uniform draws for this key. Those in float32 decide the dropout.
    keys = [[1797259609, 2579123966], [928981903, 3453687069]]
    uniform = np.array([0.41845711171638644, 0.21629545460551136, 0.9653214611189975, 0.5745005337275046])
    in_single = np.array([0.948, 0.979, 0.332, 0.469, 0.570, 0.166])
    expected = [
        *(function(x) for function in (scipy.special.erfc, scipy.special.erfinv, scipy.special.gammaln)),
        *(scipy.special.polygamma(1, x), np.fft.fft(a), np.linalg.solve(a, x), scipy.linalg.lu(a)[2]),
        *([x.max()], np.searchsorted(x, a), [x, a[1]], [x[0], 7]),
        # The gradients of one entry of the polar rotation, of the trace of expm, of y**x at x, and of 2|y|² at 0.
        *(np.array([[0, 1], [-1, 0]]) / np.trace(a), scipy.linalg.expm(a), x**x, [0, 0]),
        *(keys, uniform[:2], scipy.special.ndtri(uniform[:2]), np.floor(100 * uniform), (in_single > 0.5) * 2 * x[0]),
    ]
    for (found,), wanted in zip(loaded("in_a_body")(a=a, x=x, key=np.zeros(2, "uint32")), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-12, 1e-15)


def test_own_op():
    class Twice(opdef.OpMaker, type="erfc"):
        X = opdef.Input("...")
        first = opdef.Body()
        then = opdef.Body(optional=True)
        Out = opdef.Output("...")

    opdef.kernel(Twice)(lambda ctx, X, first, then: (then or first)(first(X)))
    # `first` multiplies by c, and in the second node `then` adds it.
    assert list(loaded("own_op")(x=2.0, c=3.0)) == [18, 9]


@pytest.mark.parametrize(
    ("old", "new", "place", "message"),
    [
        ('"version": 2', '"version": 1', "blocks", "version"),
        ('"body": 1', '"body": 2', "blocks[0].ops[0]", "block"),
        ('"Y": "term"', '"Y": "x"', "blocks[1].ops[0].inputs.Y", "no variable 'x'"),
        ('"fetch": ["next"]', '"fetch": ["nxt"]', "blocks[1].fetch", "did you mean 'next'"),
        ('"term", "dtype": "float64", "shape": []', '"term", "dtype": "float64", "shape": [2]', "blocks[0]", "not fit"),
        ('"Out": "next"}', '"Out": "next"}, "bodies": {"body": 1}', "blocks[1].ops[0]", "bod"),
    ],
)
def test_a_mistake_in_a_body_names_its_place(tmp_path, old, new, place, message):
    path = tmp_path / "typed.json"
    path.write_text((SAMPLES / "typed.json").read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    problems = opdef.validate(path)
    assert any(str(one.place).startswith(place) and message in one.message for one in problems), problems
