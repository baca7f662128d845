"""The JSON Schema and the loader accept the same files."""

import json
from pathlib import Path
from typing import Literal

import jsonschema
import numpy as np
import pytest

import opdef
from opdef.core import registry
from opdef.core.attrs import AttrField, AttrSpec
from opdef.files.json_format.values import decode_attr
from opdef.files.json_schema import attr_schema

ROOT = Path(__file__).parent.parent.parent
SCALARS = [0, 1, -1, 2, 19, 0.0, -0.0, 1.0, -1.0, 2.0, 0.5, True, None, "N", "L", "same", "float32", "f4", "double"]
VALUES = [
    *SCALARS,
    *([scalar] * count for scalar in SCALARS for count in range(5)),
    *([[scalar] * count] for scalar in SCALARS for count in range(4)),
    [1, [1]],
    [1.0, 0.5],
    {"$float": "inf"},
    {"$float": "nan"},
    {"$complex": [1, 2.0]},
]
USERS_TYPES = [complex, int | str, Literal[1, 2], tuple[int, float], list[list[int]], bool | None]


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft202012Validator(json.loads((ROOT / "schema" / "program.schema.json").read_bytes()))


def loads(attr, value):
    try:
        decode_attr(attr, value)
    except opdef.InvalidArgumentError:
        return False
    return True


def test_every_kind_of_attr():
    attrs = [attr for op in registry.all_ops() for attr in op.attrs.values()]
    attrs += [AttrField("mine", annotation, AttrSpec(...)) for annotation in USERS_TYPES]
    disputed = {}
    for attr in {repr((attr.annotation, attr.constraints)): attr for attr in attrs}.values():
        validator = jsonschema.Draft202012Validator(attr_schema(attr))
        if values := [value for value in VALUES if validator.is_valid(value) != loads(attr, value)]:
            disputed[attr.name, str(attr.annotation)] = values
    assert disputed == {}


def test_every_spelling_of_a_dtype():
    attr = registry.get_op("cast").attrs["dtype"]
    validator = jsonschema.Draft202012Validator(attr_schema(attr))
    codes = [*np.typecodes["All"], *(f"{kind}{size}" for kind in "biufc" for size in (1, 2, 3, 4, 8, 16))]
    names = [*(name for name in np.sctypeDict if name != "a"), *codes, *(f">{code}" for code in codes)]
    assert [name for name in names if validator.is_valid(name) != loads(attr, name)] == []


SUM = {"type": "sum", "inputs": {"X": "x"}, "outputs": {"Out": "y"}}


@pytest.mark.parametrize(
    ("header", "variable", "node", "is_valid"),
    [
        ({"version": 1.0}, {"shape": [2.0, -1.0]}, {"version": 1.0, "attrs": {"axis": -1.0}}, True),
        ({"version": True}, {}, {}, False),
        ({"version": 2.5}, {}, {}, False),
        ({"feed": ["x", "x"]}, {}, {}, False),
        ({"feed": None, "tensors": None}, {"kind": None, "value": None, "tensor": None}, {"gradient_of": None}, True),
        ({}, {}, {"version": True}, False),
        ({}, {}, {"version": 0}, False),
        ({}, {}, {"version": 99}, False),
        ({}, {}, {"gradient_of": ""}, False),
        ({}, {}, {"attrs": {"axis": 0.5}}, False),
        ({}, {"shape": [2.5]}, {}, False),
        ({}, {"shape": [True]}, {}, False),
        ({}, {"shape": [""]}, {}, False),
        ({}, {"shape": [2**63]}, {}, False),
        ({}, {"value": [1.0, 2.0], "dtype": "int32"}, {}, True),
        ({}, {"value": [{"$float": "inf"}, {"$complex": [0, 1]}]}, {}, True),
        ({}, {"value": ["1", "2"]}, {}, False),
        ({}, {"value": [None, 1]}, {}, False),
        ({}, {"value": {"$float": "infinity"}}, {}, False),
        ({}, {"value": [1, 2], "tensor": "x"}, {}, False),
        ({}, {"tensor": "x"}, {}, False),
        ({}, {"kind": "data", "value": [1, 2]}, {}, False),
        ({}, {"kind": "data", "shape": None}, {}, False),
        ({}, {"kind": "result", "value": [1, 2]}, {}, False),
        ({}, {"kind": "constant"}, {}, False),
        ({}, {"kind": "parameter"}, {}, True),
        ({}, {"kind": "parameter", "shape": [None]}, {}, False),
    ],
    ids=json.dumps,
)
def test_the_parts_of_a_document(validator, typed, header, variable, node, is_valid):
    path = typed([{"name": "x", "shape": [2], **variable}], [SUM | node], **header)
    assert validator.is_valid(json.loads(path.read_bytes())) == is_valid
    assert (opdef.validate(path) == []) == is_valid


def test_whole_numbers_with_a_decimal_point_mean_the_same(typed):
    variable = {"name": "x", "dtype": "int32", "shape": [2.0, 2.0], "value": [[1.0, 2.0], [3.0, 4.0]]}
    program = opdef.load(typed([variable], [SUM | {"attrs": {"axis": -1.0}}], fetch="y"))
    assert repr(program.ops[0].attrs["axis"]) == "-1"
    assert opdef.Executor().run(program)[0].tolist() == [3, 7]


@pytest.mark.parametrize("value", [0.5, 2.0**53], ids=["a fraction", "perhaps rounded"])
def test_other_floats_are_not_made_integers(typed, value):
    (problem,) = opdef.validate(typed([{"name": "x", "dtype": "int64", "value": value}], []))
    assert "do not fit int64" in problem.message
