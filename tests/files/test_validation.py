import copy
import hashlib
import json
import re
import sys

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build

X = {"name": "x", "dtype": "float64", "shape": ["B", 2, 2]}
EIGH = {"type": "eigh", "inputs": {"X": "x"}, "outputs": {"Eigenvalues": "w"}}
SQUARE = {"type": "multiply", "inputs": {"X": "w", "Y": "w"}, "outputs": {"Out": "squares"}}
TOTAL = {"type": "sum", "inputs": {"X": "squares"}, "outputs": {"Out": "total"}}
MATRICES = [[[2.0, 1.0], [1.0, 2.0]]]
OP = "blocks[0].ops[0]"


def negative(source, target):
    return {"type": "negative", "inputs": {"X": source}, "outputs": {"Out": target}}


def run(path, **feed):
    return [result.tolist() for result in opdef.Executor().run(opdef.load(path), feed)]


def only_problem(path):
    (problem,) = opdef.validate(path)
    with pytest.raises(opdef.OpdefError, match=re.escape(problem.message)):
        opdef.load(path)
    return problem


def test_a_typed_program_may_leave_out_defaults_and_order(typed):
    path = typed([X], [TOTAL, SQUARE, EIGH], fetch="total", comment="1 + 9")
    assert opdef.validate(path) == []
    assert run(path, x=MATRICES) == [pytest.approx(10)]


def test_chosen_names_and_dims_avoid_those_of_the_file(typed):
    variables = [{"name": "a", "shape": [None]}, {"name": "b", "shape": ["_0"]}]
    nodes = [{"type": "negative", "inputs": {"X": "a"}}, negative("b", "negative_0")]
    assert run(typed(variables, nodes, fetch="negative_0"), a=[1], b=[2, 3]) == [[-2, -3]]


def test_values_may_be_typed_or_come_from_ones_own_archive(typed, tmp_path):
    np.savez_compressed(tmp_path / "mine.npz", weights=np.array([1, 2], ">f4"))
    tensors = {"file": "mine.npz", "sha256": hashlib.sha256((tmp_path / "mine.npz").read_bytes()).hexdigest()}
    variables = [
        {"name": "a", "value": [[1, 2.5]]},
        {"name": "b", "value": 0, "dtype": "int8"},
        {"name": "c", "kind": "parameter", "tensor": "weights"},
    ]
    path = typed(variables, [], fetch=["a", "b", "c"], tensors=tensors)
    assert run(path) == [[[1, 2.5]], 0, [1, 2]]
    assert [str(opdef.load(path).var(name).dtype) for name in "abc"] == ["float64", "int8", "float32"]


def test_feed_gives_the_order_of_the_data(typed):
    assert opdef.load(typed([X, {**X, "name": "y"}], [], feed=["y", "x"])).feed_names == ["y", "x"]


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
        lambda text: json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1]))).encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "sorted and escaped", "keys reversed"],
)
def test_how_the_text_is_saved_changes_nothing(typed, rewrite):
    path = typed([{"name": "données", "shape": ["Größe"]}], [negative("données", "résultat")], fetch="résultat")
    listing = str(opdef.load(path))
    path.write_bytes(rewrite(path.read_text(encoding="utf-8")))
    assert str(opdef.load(path)) == listing
    assert run(path, données=[1, 2]) == [[-1, -2]]


@pytest.mark.parametrize(
    ("node", "place", "message"),
    [
        ({**EIGH, "type": "eihg"}, ".type", "there is no op 'eihg'; did you mean 'eig"),
        ({**EIGH, "inputs": {"x": "x"}}, ".inputs.x", "there is no input 'x'; did you mean 'X'?"),
        ({**EIGH, "inputs": {"Matrix": "x"}}, ".inputs.Matrix", "the choices are X"),
        ({**EIGH, "inputs": {}}, ".inputs", "nothing is given for the required input X"),
        ({**EIGH, "inputs": {"X": ["x", "x"]}}, ".inputs.X", "takes one variable, not 2"),
        ({**EIGH, "inputs": {"X": "xx"}}, ".inputs.X", "there is no variable 'xx'; did you mean 'x'?"),
        ({**EIGH, "inputs": {"X": 3}}, ".inputs.X", "expected a list, not 3"),
        ({**EIGH, "inputs": {"X": "total"}}, "", "cycle: 'w' needs 'total' needs 'squares' needs 'w'"),
        ({**EIGH, "inputs": {"X": "w"}}, "", "cycle: 'w' needs 'w'"),
        ({**EIGH, "outputs": {"Eigenvalue": "w"}}, ".outputs.Eigenvalue", "did you mean 'Eigenvalues'?"),
        ({**EIGH, "outputs": {"Eigenvalues": "w", "Eigenvectors": "w"}}, ".outputs.Eigenvectors", "written twice"),
        ({**EIGH, "outputs": {"Eigenvalues": "w", "Eigenvectors": "x"}}, ".outputs.Eigenvectors", "it is data"),
        ({**EIGH, "attrs": {"uplo": "U"}}, ".attrs.uplo", "did you mean 'UPLO'?"),
        ({**EIGH, "attrs": {"UPLO": "Q"}}, ".attrs.UPLO", "cannot be 'Q': it should be 'L' or 'U'"),
        ({**EIGH, "atrs": {}}, ".atrs", "there is no key 'atrs'; did you mean 'attrs'?"),
        ({**EIGH, "version": 99}, ".version", "the node has version 99"),
        ({"op": "eigh", "inputs": {"X": "x"}, "outputs": {"Eigenvalues": "w"}}, ".op", "there is no key 'op'"),
        ({**negative("x", "w"), "type": "reshape"}, ".attrs.shape", "attr shape is required"),
        ({**negative("x", "w"), "type": "reshape", "attrs": {"shap": [-1]}}, ".attrs.shap", "did you mean 'shape'?"),
        ({**negative("x", "w"), "type": "reshape", "attrs": {"shape": ["b", 4]}}, ".attrs", "no variable has a dim"),
        ({**negative("x", "w"), "type": "sum", "attrs": {"axis": 3}}, "", "axis 3 is out of range"),
    ],
)
def test_one_fault_in_an_op_is_one_problem(typed, node, place, message):
    problem = only_problem(typed([X], [node, SQUARE, TOTAL], feed="x", fetch="total"))
    assert problem.place == OP + place
    assert message in problem.message


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ({**X, "dtype": "flaot64"}, "did you mean 'float64'?"),
        ({**X, "dtype": "int32"}, "X must have one of the dtypes"),
        ({**X, "shape": ["B", 2, 3]}, "N is 2, then 3"),
        ({**X, "shape": ["B +", 2, 2]}, "'B +' is not a dim"),
        ({**X, "shape": [10**400, 2, 2]}, "at most 2**63 - 1"),
        ({**X, "shape": [1] * 100}, "at most 64 dims"),
        ({**X, "kind": "input"}, "expected 'data', 'constant', 'parameter' or 'result'"),
        ({**X, "kind": "result"}, "no op writes the result 'x'"),
        ({**X, "kind": "constant"}, 'needs a "value" or a "tensor"'),
        ({**X, "kind": "parameter"}, "must have fixed sizes"),
        ({**X, "kind": "data", "value": MATRICES}, "cannot have a value"),
        ({**X, "tensor": "x"}, 'the document has no "tensors"'),
        ({"name": "x"}, 'needs a "shape"'),
        ({"name": "x", "shape": [2], "value": MATRICES}, "declared as [2], but its value is float64[1, 2, 2]"),
        ({"name": "x", "value": [[1], [2, 3]]}, "cannot be read as an array"),
        ({"name": "x", "value": "1.5"}, "cannot be read as an array"),
        ({"name": "x", "dtype": "int8", "value": 1.5}, "float64 values do not fit int8"),
        ({"name": "x", "dtype": "int8", "value": 300}, "300 out of bounds"),
        ({"name": "x", "dtype": "float32", "value": 1e40}, "too large for float32"),
    ],
)
def test_one_fault_in_a_variable_is_one_problem(typed, variable, message):
    assert message in only_problem(typed([variable], [EIGH, SQUARE, TOTAL], fetch="total")).message


@pytest.mark.parametrize(
    ("header", "place", "message"),
    [
        ({"fetch": ["ww"]}, "fetch[0]", "did you mean 'w'?"),
        ({"fetches": ["w"]}, "fetches", "did you mean 'fetch'?"),
        ({"feed": ["xx"]}, "feed[0]", "did you mean 'x'?"),
        ({"feed": []}, "feed", "must list each data variable once"),
        ({"version": "1"}, "version", 'expected 1 or 2, not "1"'),
        ({"version": 3, "new": 1}, "", "format version 3, but this opdef reads up to version 2; upgrade opdef"),
        ({"tensors": {"file": "../w.npz", "sha256": "0" * 64}}, "tensors.file", "in the document's own folder"),
    ],
)
def test_one_fault_in_the_header_is_one_problem(typed, header, place, message):
    problem = only_problem(typed([X], [EIGH], **header))
    assert problem.place == place
    assert message in problem.message


@pytest.mark.parametrize(
    ("key", "index", "change", "message"),
    [
        ("vars", 0, {"dtype": "float32"}, "is declared as float64[2, 3], but negative gives float32[2, 3]"),
        ("vars", 1, {"dtype": "float32"}, "is declared as float32[2, 3], but negative gives float64[2, 3]"),
        ("vars", 0, {"shape": [2, 4]}, "but negative gives float64[2, 4]"),
        ("vars", 1, {"shape": [6]}, "is declared as float64[6]"),
        ("ops", 1, {"outputs": {"Out": "negative_0"}}, "written twice"),
        ("ops", 1, {"outputs": 5}, "expected an object"),
    ],
)
def test_an_edit_to_a_saved_file_does_not_cascade(tmp_path, key, index, change, message):
    path = tmp_path / "saved.json"
    opdef.save(build(lambda x: ops.sum(ops.reshape(ops.exp(-x), [6])), np.ones((2, 3)))[0], path)
    document = json.loads(path.read_text())
    document["blocks"][0][key][index] |= change
    path.write_text(json.dumps(document))
    assert message in only_problem(path).message


def test_all_problems_come_in_one_pass_with_their_lines(typed):
    variables = [X, {"name": "total", "shape": [1]}, {"name": "z", "dtype": "real", "shape": []}]
    nodes = [
        {**EIGH, "attrs": {"UPLO": "Q", "sorted": True}},
        SQUARE,
        TOTAL,
        negative("a", "b"),
        negative("b", "a"),
        negative("nothing", "c"),
        negative("nothing", "d"),
        *({**negative("x", name), "type": "mine"} for name in "ef"),
    ]
    path = typed(variables, nodes)
    problems = opdef.validate(path)
    assert [problem.place.removeprefix("blocks[0].") for problem in problems] == [
        "vars[1]",
        "vars[2].dtype",
        "ops[0].attrs.sorted",
        "ops[0].attrs.UPLO",
        "ops[3]",
        "ops[5].inputs.X",
        "ops[7].type",
    ]
    assert "(2 nodes)" in problems[-1].message
    assert '"attrs"' in path.read_text().splitlines()[problems[2].line - 1]
    assert str(problems[2]).startswith(f"{path}:{problems[2].line}: blocks[0].ops[0].attrs.sorted: eigh: ")
    with pytest.raises(opdef.InvalidArgumentError, match="there are 7 problems"):
        opdef.load(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\r\n "a": 1,\r\n "b" 2}', "line 3, column 6: this is not valid JSON: expecting ':'"),
        (b'{"a": [1,\n]}', "remove the comma before ]"),
        (b"// mine\n{}", 'line 1, column 1: this is not valid JSON: JSON has no comments; use a "comment" key'),
        (b'{"a": [', "the file ends too soon"),
        (b"", "the file is empty"),
        (b'{\n"\xe9": 1}', "line 2, column 2: the text is not UTF-8"),
        (b"[" * 100_000, "nested more than 64 levels"),
        (b"9" * 5000, "too many digits"),
        (b"[]", "not an opdef program"),
        (b'{"name": "left-pad", "version": 3}', "not an opdef program"),
        (b'{"format": "opdef", "version": 1, "blocks": []}', "at least one block"),
        (b'{"format": "opdef", "version": 1, "blocks": [{"ops": [], "ops": []}]}', "the key 'ops' is given twice"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_text_that_is_no_program(tmp_path, data, message):
    (tmp_path / "bad.json").write_bytes(data)
    text = str(only_problem(tmp_path / "bad.json"))
    assert text.startswith(str(tmp_path / "bad.json"))
    assert message in text


def test_no_value_in_any_place_makes_validation_raise(typed):
    path = typed([X, {"name": "c", "value": 1}], [{**EIGH, "attrs": {"UPLO": "L"}}], fetch=["w"], feed=["x"])
    document = json.loads(path.read_text())
    pending = [((), document)]
    while pending:
        steps, value = pending.pop()
        for step in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            pending.append(((*steps, step), value[step]))
            for wrong in ([[{}]], {"$float": []}, -1.5):
                parent = changed = copy.deepcopy(document)
                for outer in steps:
                    parent = parent[outer]
                parent[step] = wrong
                path.write_text(json.dumps(changed))
                assert opdef.validate(path) or (step, wrong) == ("value", -1.5)


def test_a_long_chain_in_reverse_needs_no_recursion(typed):
    nodes = [negative(f"v{index}", f"v{index + 1}") for index in reversed(range(1500))]
    assert len(opdef.load(typed([{"name": "v0", "shape": []}], nodes)).ops) == 1500
    assert "cycle" in only_problem(typed([], [*nodes, negative("v1500", "v0")])).message


def test_loading_imports_and_unpickles_nothing(typed, tmp_path):
    with pytest.raises(opdef.NotFoundError, match="first import the module that declares it"):
        opdef.load(typed([X], [{**EIGH, "type": "this"}]))
    assert "is not a dim" in only_problem(typed([{**X, "shape": ["__import__('this')"]}], [])).message
    assert "this" not in sys.modules
    np.savez(tmp_path / "objects.npz", w=np.array([{}], object))
    tensors = {"file": "objects.npz", "sha256": hashlib.sha256((tmp_path / "objects.npz").read_bytes()).hexdigest()}
    assert "Object arrays" in only_problem(typed([{"name": "w", "tensor": "w"}], [], tensors=tensors)).message


def test_names_that_differ_only_in_how_accents_are_encoded_are_told_apart(typed):
    problem = only_problem(typed([{"name": "entr\xe9e", "shape": []}], [negative("entre\u0301e", "y")]))
    assert "did you mean 'entr\\xe9e'? It looks the same as 'entre\\u0301e'" in problem.message


def test_a_key_repeated_inside_an_entry_on_one_line_is_found(tmp_path):
    path = tmp_path / "twice.json"
    node = '{"type": "eigh", "inputs": {"X": "x"}, "attrs": {"UPLO": "L", "UPLO": "U"}}'
    path.write_text(
        f'{{"format": "opdef", "version": 1, "blocks": [{{"vars": [{json.dumps(X)}],\n"ops": [\n{node}]}}]}}'
    )
    problem = only_problem(path)
    assert (problem.line, problem.place) == (3, f"{OP}.attrs.UPLO")


def test_separate_cycles_along_one_chain_are_separate_problems(typed):
    def join(reads, writes):
        return {"type": "concat", "inputs": {"X": list(reads)}, "outputs": {"Out": writes}}

    nodes = [join("b", "a"), join("ac", "b"), join("de", "c"), join("c", "d"), join("cf", "e"), join("f", "f")]
    assert [problem.message.partition(": ")[2] for problem in opdef.validate(typed([], nodes))] == [
        "'a' needs 'b' needs 'a'",
        "'c' needs 'd' needs 'c'",
        "'f' needs 'f'",
    ]


def test_paths_and_programs(tmp_path):
    assert "no such file" in only_problem(tmp_path / "missing.json").message
    assert "folder" in only_problem(tmp_path).message
    program, _, result = build(ops.exp, 1.0)
    program.fetch_names = [result.name]
    assert opdef.validate(program) == []
    program.fetch_names.append("x")
    assert list(map(str, opdef.validate(program))) == ["fetch_names[1]: there is no variable 'x'; did you mean 'x0'?"]
