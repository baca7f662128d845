import enum
import json
import math
import re
import runpy
import shutil
import sys
from pathlib import Path
from typing import Literal

import jsonschema
import pytest

import opdef
from opdef import Attr, Input, Output
from opdef.core import registry
from opdef.core.op_maker import read_schema
from opdef.files.json_format.values import encode
from opdef.files.json_schema import attr_schema, export_schemas, op_schema, schema_files
from opdef.files.schema_diff import diff_schemas

ROOT = Path(__file__).parent.parent.parent
EIGH = {"type": "eigh", "inputs": {"X": ["x"]}, "outputs": {"Eigenvalues": "w"}}


@pytest.fixture(scope="module")
def program_schema():
    return json.loads((ROOT / "schema" / "program.schema.json").read_text(encoding="utf-8"))


def declared(version=1, upgrades=(), **members):
    """The schema of an op. An attr is given as (annotation, Attr), and None takes a member out."""
    members = {"X": Input("... N", dtypes=opdef.FLOATING), "Out": Output("... N"), **members}
    attrs = {name: member for name, member in members.items() if isinstance(member, tuple)}
    body = {name: attrs[name][1] if name in attrs else member for name, member in members.items() if member}
    body["__annotations__"] = {name: annotation for name, (annotation, _) in attrs.items()}
    schema = read_schema(type("Mine", (opdef.OpMaker,), body), "mine", version)
    schema.upgrades = dict.fromkeys(upgrades)
    return schema


def test_the_program_schema_is_valid_and_self_contained(program_schema):
    assert jsonschema.validators.validator_for(program_schema) is jsonschema.Draft202012Validator
    jsonschema.Draft202012Validator.check_schema(program_schema)
    references = re.findall(r'"\$ref": "(.*?)"', json.dumps(program_schema))
    assert set(references) == {f"#/$defs/{name}" for name in program_schema["$defs"]}


@pytest.mark.parametrize(
    "path", [*ROOT.glob("examples/*.json"), *ROOT.glob("tests/graph/format_1/*.json")], ids=lambda path: path.name
)
def test_saved_and_typed_files_pass(program_schema, path):
    jsonschema.Draft202012Validator(program_schema).validate(json.loads(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    ("node", "is_valid"),
    [
        (EIGH, True),
        ({**EIGH, "version": 1, "attrs": {"UPLO": "U"}}, True),
        ({**EIGH, "type": "mine", "attrs": {"UPLO": "Q"}}, True),
        ({**EIGH, "attrs": {"UPLO": "Q"}}, False),
        ({**EIGH, "version": 1, "attrs": {"uplo": "U"}}, False),
        ({**EIGH, "inputs": {"Y": "x"}}, False),
        ({**EIGH, "inputs": {"X": ["x", "y"]}}, False),
        ({**EIGH, "outputs": {"Out": "w"}}, False),
        ({"type": "eigh"}, False),
        ({"type": "mine", "input": {}}, False),
    ],
)
def test_a_stock_validator_checks_built_in_ops(program_schema, node, is_valid):
    document = {"format": "opdef", "version": 1, "blocks": [{"ops": [node]}]}
    assert jsonschema.Draft202012Validator(program_schema).is_valid(document) == is_valid


def test_every_default_passes_its_own_schema():
    for op in registry.all_ops():
        for attr in op.attrs.values():
            schema = attr_schema(attr)
            assert attr.required or jsonschema.Draft202012Validator(schema).is_valid(schema["default"]), op.type


class Mode(enum.Enum):
    FAST = "fast"


@pytest.mark.parametrize(
    ("annotation", "constraints"),
    [
        (float, {}),
        (float, {"gt": 0}),
        (float, {"allow_inf_nan": False}),
        (float | None, {"le": 1}),
        (list[float], {"max_length": 1}),
        (Mode | None, {}),
    ],
)
def test_an_attr_and_its_schema_accept_the_same_values(annotation, constraints):
    attr = declared(option=(annotation, Attr(**constraints))).attrs["option"]
    validator = jsonschema.Draft202012Validator(attr_schema(attr))
    for value in [0, 0.5, 2, math.inf, -math.inf, math.nan, None, True, "fast", "inf", [math.inf], [1, 2]]:
        try:
            attr.parse(value)
        except opdef.InvalidArgumentError:
            assert not validator.is_valid(encode(value)), value
        else:
            assert validator.is_valid(encode(value)), value


def test_nodes_of_an_older_version_are_left_to_their_upgrade():
    op = declared(version=2)
    validator = jsonschema.Draft202012Validator(json.loads(schema_files([op])["program.schema.json"]))
    for version, is_valid in [({}, True), ({"version": 1}, True), ({"version": 2}, False)]:
        node = {"type": "mine", "inputs": {"Old": "x"}, **version}
        assert validator.is_valid({"format": "opdef", "version": 1, "blocks": [{"ops": [node]}]}) == is_valid


def attr(annotation, *default, **constraints):
    return {"a": (annotation, Attr(*default, **constraints))}


@pytest.mark.parametrize(
    ("old", "new", "forward", "backward"),
    [
        ({}, attr(int, 1), [False], [True]),
        ({}, attr(int), [True], [True]),
        (attr(int, 1), attr(int, 2), [True], [True]),
        (attr(int), attr(int, 1), [False], [True]),
        (attr(int, 1), attr(int, 1, doc="Reworded."), [], []),
        (attr(int), attr(float), [False], [True]),
        (attr(int), attr(str), [True], [True]),
        (attr(int), attr(int | None), [False], [True]),
        (attr(float, gt=0), attr(float, ge=0), [False], [True]),
        (attr(float, le=1), attr(float, lt=2), [False], [True]),
        (attr(float, allow_inf_nan=False), attr(float), [False], [True]),
        (attr(Literal["a"]), attr(Literal["a", "b"]), [False], [True]),
        (attr(Literal[1, 2]), attr(int, gt=0), [False], [True]),
        (attr(list[int], max_length=2), attr(list[float]), [False], [True]),
        (attr(tuple[int, int]), attr(list[int]), [False], [True]),
        (attr(tuple[int, int]), attr(tuple[int, float]), [False], [True]),
        ({}, {"Y": Input(optional=True)}, [False], [True]),
        ({}, {"Y": Input()}, [True], [True]),
        ({}, {"Extra": Output("...")}, [False], [True]),
        ({"Y": Input()}, {"Y": Input(optional=True)}, [False], [True]),
        ({"Y": Input()}, {"Y": Input(variadic=True)}, [False], [True]),
        ({"Y": Input(domain=opdef.POSITIVE)}, {"Y": Input()}, [False], [True]),
        ({"Y": Input("N")}, {"Y": Input()}, [False], [True]),
        ({"Y": Input("M")}, {"Y": Input("N")}, [True], [True]),
        ({}, {"X": Input("... N", dtypes=opdef.INEXACT)}, [False], [True]),
        ({}, {"X": Input("... K", dtypes=opdef.FLOATING), "Out": Output("... K")}, [], []),
        ({}, {"Out": Output("... N N")}, [True], [True]),
        ({}, {"Out": Output("... N", dtype="int64")}, [True], [True]),
        ({}, {"version": 2}, [True], [True]),
        (attr(int, 1), {"version": 2, "upgrades": [1], **attr(int, 2)}, [False, False], [True, True]),
        ({"version": 2}, {"version": 2, "upgrades": [1]}, [False], [True]),
    ],
)
def test_diff_tells_which_changes_are_breaking(tmp_path, old, new, forward, backward):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    for path, members in zip(paths, (old, new), strict=True):
        path.write_text(json.dumps(op_schema(declared(**members))))
    assert [change.breaking for change in diff_schemas(*paths)] == forward
    assert [change.breaking for change in diff_schemas(*paths[::-1])] == backward


def test_no_built_in_differs_from_itself():
    assert diff_schemas(ROOT / "schema", ROOT / "schema" / "program.schema.json") == []


def test_export_removes_only_its_own_leftovers(tmp_path):
    export_schemas([declared(), registry.get_op("eigh")], tmp_path)
    (tmp_path / "ops" / "theirs.schema.json").write_text("{}")
    export_schemas([declared()], tmp_path)
    assert sorted(path.name for path in (tmp_path / "ops").iterdir()) == ["mine.schema.json", "theirs.schema.json"]


def test_the_check_names_stale_and_left_over_files(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    shutil.copytree(ROOT / "schema", tmp_path / "schema")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "docs/reference/ops/nn.md").rename(tmp_path / "docs/reference/ops/gone.md")
    (tmp_path / "schema/ops/eigh.schema.json").rename(tmp_path / "schema/ops/gone.schema.json")
    monkeypatch.setattr(sys, "argv", ["generate.py", "--check"])
    monkeypatch.setenv("OPDEF_NO_PLUGINS", "1")
    assert runpy.run_path(str(tmp_path / "tools" / "generate.py"))["main"]() == 1
    lines = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert {"docs/reference/ops/nn.md is stale", "docs/reference/ops/gone.md is left over"} <= set(lines)
    assert [line for line in lines if line.startswith("schema")] == [
        "schema/ops/eigh.schema.json is stale",
        "schema/ops/gone.schema.json is left over",
    ]
