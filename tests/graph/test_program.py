"""Building programs: the legacy view, refusals that change nothing, symbolic shapes, copies and depth."""

import copy
import inspect
import pickle
import sys

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.graph.drawing import to_dot


@pytest.fixture
def program():
    with opdef.program_guard(opdef.Program()) as program:
        opdef.data("x", ["B", 3, 3], "float64")
        yield program


def test_the_listing_and_the_legacy_view(program):
    program.append_op("eigh", {"X": "x"}, {"Eigenvalues": "w"}, {"UPLO": "U"})
    joined = ops.concat([program.var("w"), program.var("w") * 2.0])
    assert joined.shape == ("2*B", 3)
    assert [(op.type, op.inputs, op.outputs, op.attrs) for op in program.ops[::2]] == [
        ("eigh", {"X": ["x"]}, {"Eigenvalues": ["w"], "Eigenvectors": ["eigh_0.Eigenvectors"]}, {"UPLO": "U"}),
        ("concat", {"X": ["w", "multiply_0"]}, {"Out": ["concat_0"]}, {"axis": 0}),
    ]
    assert str(program).splitlines() == [
        "block 0 {",
        "  data x: float64[B, 3, 3]",
        "  w: float64[B, 3], eigh_0.Eigenvectors: float64[B, 3, 3] = eigh(X=x, UPLO='U')",
        "  multiply_0: float64[B, 3] = multiply(X=w, Y=2.0)",
        "  concat_0: float64[2*B, 3] = concat(X=[w, multiply_0], axis=0)",
        "}",
    ]


def test_what_has_been_added_cannot_be_changed(program):
    op = program.append_op("eigh", {"X": program.var("x")})
    program.ops.clear()
    op.inputs["X"].clear()
    with pytest.raises(TypeError):
        op.attrs["UPLO"] = "U"
    assert (program.ops, op.inputs) == ([op], {"X": ["x"]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("eihg", {"X": "x"}), "did you mean 'eig"),
        ((None, {"X": "x"}), "an op's type is a string"),
        (("eigh", ["x"]), "inputs is a dict"),
        (("eigh", {"x": "x"}), "there is no input 'x'; did you mean 'X'?"),
        (("eigh", {"X": "y"}), "there is no variable 'y'"),
        (("eigh", {"X": ["x", "x"]}), "takes one variable, not 2"),
        (("eigh", {}), "input X is required"),
        (("eigh", {"X": "x"}, {"Eigenvalues": "w", "Eigenvectors": "x"}), "'x' exists already"),
        (("eigh", {"X": "x"}, {"Eigenvalues": "w", "Eigenvectors": "w"}), "'w' exists already"),
        (("eigh", {"X": "x"}, {"Eigenvalues": "w", "Eigenvectors": 3}), "a non-empty string"),
        (("eigh", {"X": "x"}, {"Eigenvalues": ["a", "b"]}), "has 1 variables, not 2"),
        (("eigh", {"X": "x"}, None, {"UPLO": "Q"}), "attr UPLO cannot be 'Q'"),
        (("reshape", {"X": "x"}, None, {"shape": ["C", 9]}), "no variable has a dim called 'C'"),
    ],
)
def test_a_refused_call_says_why_and_leaves_no_trace(program, arguments, message):
    with pytest.raises(opdef.OpdefError) as refusal:
        program.append_op(*arguments)
    assert message in str(refusal.value)
    assert "built at test_program.py" in str(refusal.value)
    assert (program.ops, list(program.global_block().vars)) == ([], ["x"])
    assert program.append_op("eigh", {"X": "x"}).outputs["Eigenvalues"] == ["eigh_0.Eigenvalues"]


def test_a_refused_function_call_leaves_none_of_its_constants(program):
    with pytest.raises(opdef.InvalidArgumentError, match="do not broadcast"):
        program.var("x") + np.ones(4)
    assert list(program.global_block().vars) == ["x"]


def test_chosen_names_pass_over_the_users(program):
    opdef.data("exp_0", [1])
    assert ops.exp(program.var("x")).name == "exp_1"
    op = program.append_op("eigh", {"X": "x"}, {"Eigenvectors": "eigh_0.Eigenvalues"})
    assert op.outputs["Eigenvalues"] != op.outputs["Eigenvectors"] == ["eigh_0.Eigenvalues"]


def test_each_unknown_dim_is_a_name_of_its_own(program):
    a, b = opdef.data("a", [None, "_0", -1]), opdef.data("b", [None])
    assert len({*a.shape, *b.shape}) == 4
    results = opdef.Executor().run(program, {"a": np.ones((1, 2, 3), "f"), "b": np.ones(4, "f")}, [a, b])
    assert [result.shape for result in results] == [(1, 2, 3), (4,)]


def test_what_building_cannot_prove_is_checked_when_it_is_fed(program):
    y = opdef.data("y", ["C", 3, 3], "float64")
    z = opdef.data("z", ["2*B"], "float64")
    total, executor = program.var("x") + y, opdef.Executor()
    x = np.ones((2, 3, 3))
    assert executor.run(program, {"x": x, "y": x[:1]}, total)[0].shape == (2, 3, 3)
    with pytest.raises(opdef.InvalidArgumentError, match=r"add: .* do not broadcast"):
        executor.run(program, {"x": x, "y": np.ones((3, 3, 3))}, total)
    with pytest.raises(opdef.InvalidArgumentError, match="B is 2 in 'x'"):
        executor.run(program, {"x": x, "z": np.ones(6)}, z)


def test_variables_stay_in_their_program(program):
    with opdef.program_guard(opdef.Program()) as other:
        y = opdef.data("y", [3])
        with pytest.raises(opdef.InvalidArgumentError, match="'x' belongs to another program"):
            y + program.var("x")
        with pytest.raises(opdef.InvalidArgumentError, match="'x' belongs to another program"):
            other.append_op("exp", {"X": program.var("x")})


def test_data_needs_a_guard():
    with pytest.raises(opdef.PreconditionNotMetError, match="program_guard"):
        opdef.data("x", [3])


@pytest.mark.parametrize(
    "step",
    [
        lambda xp, x: xp.concat([x, x[1:-1]])[::2],
        lambda xp, x: xp.concat([x[::3], x[2:], x[:5]])[1::2],
        lambda xp, x: xp.concat([x[:1], x[::1000]]),
    ],
)
def test_dims_stay_small_along_a_chain_of_ops(step, tmp_path):
    expected = values = np.arange(40.0)
    with opdef.program_guard(opdef.Program()) as program:
        y = x = opdef.data("x", ["N"], "float64")
        for _ in range(12):
            y, expected = step(ops, y), step(np, expected)
        opdef.save(program, tmp_path / "chain.json", [y, *opdef.gradients(y, [x])])
    assert max(len(str(variable.meta)) for variable in program.global_block().vars.values()) < 250
    found, gradient = opdef.Executor().run(opdef.load(tmp_path / "chain.json"), {"x": values})
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(gradient, np.bincount(expected.astype(int), minlength=40))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_is_a_program_of_its_own(program, duplicate):
    x = program.var("x")
    loss = ops.sum(x[1:, 0] * opdef.parameter("w", [1.0, 2.0, 3.0]) * x.shape[0])
    step = opdef.optim.SGD(1.0).minimize(loss)
    twin, fetches = duplicate((program, [loss, step]))
    assert sorted(str(twin).splitlines()) == sorted(str(program).splitlines())
    twin.append_op("exp", {"X": "x"})
    assert len(twin.ops) == len(program.ops) + 1
    executor = opdef.Executor()
    assert executor.run(twin, {"x": np.ones((2, 3, 3))}, fetches)[0] == 12
    assert executor.scope["w"].tolist() == [-1, 0, 1]


def test_nothing_recurses_over_the_depth_of_a_graph(tmp_path):
    def everything(depth):
        with opdef.program_guard(opdef.Program()) as program:
            y = x = opdef.data("x", ["B"], "float64")
            for _ in range(depth):
                y = -y[::-1] + x
            (first,) = opdef.gradients(y * y, [x])
            opdef.save(program, tmp_path / "deep.json", [y, first, *opdef.gradients(first, [x])])
        loaded = pickle.loads(pickle.dumps(opdef.load(tmp_path / "deep.json")))
        assert str(loaded).count("\n") > depth < to_dot(loaded).count("\n")
        return [opdef.Executor(optimize=optimize).run(loaded, {"x": [3.0]}) for optimize in (False, True)]

    everything(1)  # Importing takes a deep stack of its own.
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        results = everything(200)
    finally:
        sys.setrecursionlimit(before)
    assert np.ravel(results).tolist() == [3, 6, 2] * 2
