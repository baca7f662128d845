import json

import pytest

import opdef

X = {"name": "x", "shape": []}
FIRST = {"type": "gain", "version": 1, "inputs": {"In": "x"}, "outputs": {"Out": "y"}, "attrs": {"percent": 250}}


@pytest.fixture
def gain():
    class Gain(opdef.OpMaker, type="gain", version=3):
        X = opdef.Input("...")
        Out = opdef.Output("...")
        factor: float = opdef.Attr(1.0)

    opdef.kernel(Gain)(lambda ctx, X, *, factor: X * factor)

    @opdef.upgrade(Gain, from_version=2)
    def rename_input(node):
        node.inputs["X"] = node.inputs.pop("In")

    return Gain


def percent_to_factor(node):
    node.attrs["factor"] = node.attrs.pop("percent") / 100


def test_old_nodes_go_through_each_upgrade_and_are_saved_as_new(gain, typed):
    opdef.upgrade(gain, from_version=1)(percent_to_factor)
    path = typed([X], [FIRST], fetch="y")
    for _ in range(2):
        assert opdef.validate(path) == []
        assert opdef.Executor().run(opdef.load(path), {"x": 2}) == [5]
        opdef.save(opdef.load(path), path)
    assert json.loads(path.read_text())["blocks"][0]["ops"][0]["version"] == 3


def test_a_node_without_a_version_keeps_the_meaning_of_the_first(gain, typed):
    opdef.upgrade(gain, from_version=1)(percent_to_factor)
    path = typed([X], [{key: value for key, value in FIRST.items() if key != "version"}])
    assert [problem.severity for problem in opdef.validate(path)] == ["warning"]
    assert opdef.load(path).ops[0].attrs == {"factor": 2.5}


def test_a_missing_upgrade_and_a_newer_node_say_what_to_do(gain, typed):
    with pytest.raises(opdef.UnimplementedError, match=r"add @opdef.upgrade\(Gain, from_version=1\)"):
        opdef.load(typed([X], [FIRST]))
    with pytest.raises(opdef.UnimplementedError, match="has version 4, but the op is declared with version 3; upgrade"):
        opdef.load(typed([X], [{**FIRST, "version": 4}]))


@pytest.mark.parametrize(
    ("function", "message"),
    [(percent_to_factor, "upgrade from version 1 raised KeyError"), (lambda node: {}, "changes the node in place")],
)
def test_a_failing_upgrade_is_a_problem(gain, typed, function, message):
    opdef.upgrade(gain, from_version=1)(function)
    (problem,) = opdef.validate(typed([X], [{**FIRST, "attrs": {}}]))
    assert message in problem.message


def test_versions_are_checked_where_they_are_declared(gain):
    with pytest.raises(opdef.InvalidArgumentError, match="no version 3 to upgrade from"):
        opdef.upgrade(gain, from_version=3)
    with pytest.raises(opdef.InvalidArgumentError, match="an integer from 1 up"):
        type("Zero", (opdef.OpMaker,), {"Out": opdef.Output()}, type="zero", version=0)
