"""The promises of docs/compatibility.md, against what `python tools/pin_api.py` recorded."""

from pathlib import Path

import pytest

from opdef.files.schema_diff import diff_schemas
from tools.pin_api import FOLDER, promised, public_api

PROMISED = promised("api.json")


def takes_the_same_calls(old, new):
    by_position = [parameter for parameter in old if not parameter.startswith(("*, ", "**"))]
    by_name = {parameter.removeprefix("*, ") for parameter in new}
    added = by_name - {parameter.removeprefix("*, ") for parameter in old}
    return (
        new[: len(by_position)] == by_position
        and all(parameter.removeprefix("*, ") in by_name for parameter in old)
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        (["x", "axis=0", "more=1", "*, out=None"], True),
        (["x", "axis=0", "out=None"], True),
        (["a", "axis=0", "*, out=None"], False),
        (["x", "axis=1", "*, out=None"], False),
        (["x", "*, axis=0", "*, out=None"], False),
        (["x", "axis=0"], False),
        (["x", "axis=0", "*, out=None", "*, more"], False),
    ],
)
def test_which_changes_to_a_signature_count_as_compatible(new, is_compatible):
    assert takes_the_same_calls(["x", "axis=0", "*, out=None"], new) == is_compatible


def test_every_promised_name_is_there_and_takes_the_same_calls():
    api = public_api()
    assert PROMISED.keys() - api.keys() == set()
    changed = {
        name: (old, api[name]) for name, old in PROMISED.items() if not takes_the_same_calls(old or [], api[name] or [])
    }
    assert changed == {}


def test_opdef_exports_nothing_by_accident():
    exported = {name for name in public_api() if name.rpartition(".")[0] in ("opdef", "opdef.extend")}
    assert exported - PROMISED.keys() == set()


def test_saved_nodes_of_every_promised_op_keep_their_meaning():
    changes = diff_schemas(FOLDER / "ops.json", Path(__file__).parent.parent / "schema")
    assert [change for change in changes if change.breaking] == []
