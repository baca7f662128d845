"""Saved programs with bodies. Every later release must open them: never edit or regenerate them."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import opdef

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "tests" / "graph" / "format_2"


def loaded(name):
    return opdef.function(opdef.load(SAMPLES / f"{name}.json"))


@pytest.mark.parametrize("name", ["scan", "control", "ties", "typed"])
def test_it_has_no_errors_and_fits_the_schema(name):
    assert [problem for problem in opdef.validate(SAMPLES / f"{name}.json") if problem.severity == "error"] == []
    schema = json.loads((ROOT / "schema" / "program.schema.json").read_text(encoding="utf-8"))
    jsonschema.validate(json.loads((SAMPLES / f"{name}.json").read_text(encoding="utf-8")), schema)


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
