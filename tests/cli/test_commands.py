import json
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core.plain_functions import plain_functions
from tests.helpers import build, hermitian

ROOT = Path(__file__).parent.parent.parent
SPREAD = ROOT / "examples" / "spread.json"
CUBE = '''
import opdef

class Cube(opdef.OpMaker, type="cube"):
    """A [bold]multiple[/] of the cube."""

    X = opdef.Input("...")
    Out = opdef.Output("...")
    factor: float = opdef.Attr(1.0, gt=0)

@opdef.kernel(Cube)
def cube(ctx, X, *, factor):
    return factor * X**3
'''


def save(function, *arrays, symbolic=False):
    program, _, outputs = build(function, *arrays, symbolic=symbolic)
    opdef.save(program, "program.json", outputs)
    return "program.json"


def write_cube_program():
    node = {"type": "cube", "inputs": {"X": "x"}, "outputs": {"Out": "y"}, "attrs": {"factor": 2}}
    block = {"vars": [{"name": "x", "shape": []}], "ops": [node]}
    Path("cube.json").write_text(json.dumps({"format": "opdef", "version": 1, "fetch": "y", "blocks": [block]}))


def test_ops_filters_by_type_and_summary(cli):
    assert {"eigh", "eig"} <= {entry["type"] for entry in cli("ops", "EIGENVALUES", "--json").json}
    listing = cli("ops", "eigh").out
    assert "Eigenvalues and eigenvectors of Hermitian matrices." in listing
    assert "subtract" not in listing
    assert "did you mean 'subtract'" in cli("ops", "substract").out


def test_describe(cli):
    text = cli("describe", "eigh").out
    for fact in ("[..., N, N]", "Eigenvectors", "UPLO", "'L'", "Gradient: EighGradOpMaker", "Backend"):
        assert fact in text
    facts = cli("describe", "eigh", "--json").json
    assert facts["inputs"][0]["shape"] == ["...", "N", "N"]
    assert (facts["attrs"][0]["enum"], facts["attrs"][0]["default"]) == (["L", "U"], "L")
    assert "any" in [kernel["backend"] for kernel in facts["kernels"]]


def test_describe_knows_functions_that_are_no_ops(cli, monkeypatch):
    monkeypatch.setitem(plain_functions, "twice", lambda a, *, exactly=True: a + a)
    assert "ops.twice(a, *, exactly=True)" in cli("describe", "twice").out


def test_validate_goes_through_every_file(cli):
    Path("bad.json").write_text(SPREAD.read_text().replace('"L"', '"Q"').replace('"Y"', '"y"'))
    assert cli("validate", SPREAD) == (0, f"{SPREAD}: ok\n", "")
    code, out, _ = cli("validate", "bad.json", "missing.json", SPREAD)
    assert code == 1
    assert "bad.json:11: blocks[0].ops[0].attrs.UPLO: eigh:" in out
    assert {"bad.json: 2 errors", "missing.json: 1 error", f"{SPREAD}: ok"} <= set(out.splitlines())
    outcome = cli("validate", "bad.json", "--json")
    assert outcome.code == 1
    assert [(problem["file"], problem["line"]) for problem in outcome.json] == [("bad.json", 11), ("bad.json", 14)]


def test_warnings_alone_exit_with_0(cli):
    write_cube_program()
    upgrade = "opdef.upgrade(Cube, from_version=1)(lambda node: None)"
    Path("my_ops.py").write_text(CUBE.replace('type="cube"', 'type="cube", version=2') + upgrade)
    code, out, _ = cli("validate", "cube.json", "--import", "my_ops")
    assert (code, out.splitlines()[-1]) == (0, "cube.json: ok, 1 warning")
    assert "warning" in cli("show", "cube.json").err


def test_show_infers_again_with_given_shapes(cli):
    assert "w: float64[B, N]" in cli("show", SPREAD).out
    assert "w: float64[8, 3]" in cli("show", SPREAD, "--shape", "x=8,3,3").out
    path = save(lambda a, b: opdef.gradients(a @ b, a), np.ones((2, 2)), np.ones((2, 2)), symbolic=True)
    listing = cli("show", path, "--shape", "x0=4,5", "--shape", "x1=[5, 6]", "--json").json
    assert {entry["name"]: entry["shape"] for entry in listing["vars"]}["x0@GRAD"] == [4, 5]
    code, _, err = cli("show", path, "--shape", "x0=4,5", "--shape", "x1=3,6")
    assert code == 1
    assert "matmul" in err
    assert "loaded from program.json" in err


def test_show_writes_dot_without_graphviz(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert cli("show", SPREAD, "--shape", "x=8,3,3", "--out", "g.dot").code == 0
    assert "float64[8, 3, 3]" in Path("g.dot").read_text()
    assert cli("show", SPREAD, "--out", "g.svg").code == 1
    assert not Path("g.svg").exists()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")
def test_show_draws(cli):
    assert cli("show", SPREAD, "--out", "g.png").code == 0
    assert Path("g.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("feed", ["x=a.npy", "a.npy", "all.npz", "x=all.npz", "x=one.npz", "t=1.npz", "x=t=1.npz"])
def test_run_reads_each_kind_of_feed(cli, rng, feed):
    x = hermitian(rng, (4, 3, 3))
    np.save("a.npy", np.asfortranarray(x).astype(">f8"))
    np.savez_compressed("all.npz", x=x, label=1)
    np.savez("one.npz", x)
    np.savez("t=1.npz", x=x)
    assert cli("run", SPREAD, "--feed", feed, "--out", "out.npz").code == 0
    with np.load("out.npz") as results:
        assert results.files == ["w", "spread"]
        np.testing.assert_allclose(results["spread"], np.ptp(np.linalg.eigvalsh(x), axis=1))


def test_run_prints_results_and_a_profile(cli):
    arguments = ["run", SPREAD, "--feed", "x=[[[1, 0], [0, 3.5]]]", "--fetch", "spread"]
    assert cli(*arguments) == (0, "spread: float64[1]\n[2.5]\n", "")
    report = cli(*arguments, "--profile", "--json").json
    assert report["results"] == {"spread": {"dtype": "float64", "shape": [1], "value": [2.5]}}
    assert any("eig" in step["op_type"] and step["seconds"] > 0 for step in report["profile"])
    assert "Time (ms)" in cli(*arguments, "--profile").out


def test_a_named_feed_takes_the_place_of_an_archives(cli):
    path = save(ops.subtract, 0.0, 0.0)
    np.savez("all.npz", x0=5.0, x1=1.0, x11=0.0)
    outcome = cli("run", path, "--feed", "x1=2", "--feed", "all.npz", "--out", "out.npy")
    assert np.load("out.npy") == 3
    assert "'x11' in all.npz is not data of the program; did you mean 'x1'" in outcome.err


def test_values_that_json_or_npy_cannot_name(cli):
    x = np.array([1.5, np.inf], ml_dtypes.bfloat16)
    np.save("x.npy", x)
    path = save(ops.negative, x)
    assert cli("run", path, "--feed", "x.npy", "--json").json["results"]["negative_0"]["value"] == [
        -1.5,
        {"$float": "-inf"},
    ]
    cli("run", path, "--feed", "x.npy", "--out", "out.npy")
    assert np.load("out.npy").tolist() == [-1.5, -np.inf]


@pytest.mark.parametrize("feed", ["x=lists.json", "lists.json", "named.json", "x=named.json", "one.npz", "more.npz"])
def test_feed_files_as_people_save_them(cli, feed):
    x = [[[2, 1], [1, 2.0]]]
    Path("lists.json").write_text(json.dumps(x, indent=1), encoding="utf-8-sig", newline="\r\n")
    Path("named.json").write_text(json.dumps({"x": x}), encoding="utf-16")
    np.savez("one.npz", np.asfortranarray(x, ">f4"))
    np.savez_compressed("more.npz", x=x, notes={"pickled": True})
    assert cli("run", SPREAD, "--feed", feed, "--json").json["results"]["w"]["value"] == [pytest.approx([1, 3])]


@pytest.mark.parametrize(("value", "shown"), [('"NA"', "'NA'"), ('"1.5"', "'1.5'"), ("null", "None")])
def test_a_feed_names_what_is_no_number(cli, value, shown):
    assert f"{shown} is not a number" in cli("run", SPREAD, "--feed", f"x=[[[1, {value}]]]").err


def test_a_script_gets_the_line_of_a_syntax_error(cli):
    Path("bad.json").write_text('{\n"format": True}')
    (problem,) = cli("validate", "bad.json", "--json").json
    assert (problem["line"], problem["place"]) == (2, "line 2, column 11")
    assert cli("validate", "bad.json").out.startswith("bad.json: line 2, column 11: this is not valid JSON: write true")


def test_convert_completes_a_typed_file(cli):
    assert cli("convert", SPREAD, "full.json").code == 0
    assert '{"name": "w", "kind": "result", "dtype": "float64", "shape": ["B", "N"]}' in Path("full.json").read_text()
    assert str(opdef.load("full.json")) == str(opdef.load(SPREAD))


@pytest.mark.parametrize(
    ("file", "argument"),
    [("my_ops.py", "my_ops"), ("a b/my.ops.py", "a b/my.ops.py"), ("json.py", "json.py"), ("p/__init__.py", "./p")],
)
def test_import_brings_in_ops(cli, file, argument):
    write_cube_program()
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(CUBE)
    assert "--import" in cli("run", "cube.json", "--feed", "x=2").err
    assert cli("run", "cube.json", "--feed", "x=2", "--import", argument).out == "y: float32[]\n16.0\n"
    assert "A [bold]multiple[/] of the cube." in cli("--import", file, "ops", "cube").out
    assert sys.modules["json"] is json


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\n1 / 0", "ZeroDivisionError: division by zero\n  at broken.py:2: 1 / 0"),
        ("def f(:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        (CUBE.replace("gt=0", "gt=5"), "cube: the default of attr factor cannot be 1.0"),
    ],
)
def test_a_broken_import_names_its_line(cli, source, message):
    Path("broken.py").write_text(source)
    code, _, err = cli("ops", "--import", "broken.py")
    assert code == 1
    assert message in err
    assert "broken.py" in err
    assert "commands.py" not in err


def test_schema_export_and_diff(cli):
    Path("my_ops.py").write_text(CUBE)
    assert cli("schema", "export", "new", "--import", "my_ops.py").code == 0
    assert cli("schema", "diff", ROOT / "schema", "new")[:2] == (
        0,
        "compatible: cube: the op was added\n1 change, compatible\n",
    )
    outcome = cli("schema", "diff", "new/program.schema.json", ROOT / "schema", "--json")
    assert (outcome.code, outcome.json) == (1, [{"op": "cube", "breaking": True, "description": "the op was removed"}])


def test_names_cannot_drive_the_terminal(cli):
    with opdef.program_guard(opdef.Program()) as program:
        opdef.save(program, "p.json", [opdef.parameter("[red]\x1b[2J\n", 1.0)])
    for command in ("show", "run"):
        out = cli(command, "p.json").out
        assert "[red]\\x1b[2J\\n" in out
        assert "\x1b" not in out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("describe eigj", 1, "did you mean 'eig"),
        ("ops --import missing.py", 1, "no such file"),
        ("ops --import missing", 1, "No module named 'missing'"),
        ("show notes.txt", 1, "neither its content nor its name is that of a .json"),
        ("show p.json --shape y=1", 1, "no data 'y'"),
        ("show p.json --shape x=8,3,4", 1, "4 is not N"),
        ("show p.json --out missing/g.dot", 1, "cannot write missing/g.dot"),
        ("run p.json", 1, "need a feed for 'x'"),
        ("run p.json --feed xx=a.npy", 1, "did you mean 'x'"),
        ("run p.json --feed x=missing.npy", 1, "cannot read missing.npy"),
        ("run p.json --feed x=notes.txt", 1, "give an .npy, .npz or .json file"),
        ("run p.json --feed x=objects.npy", 1, "Object arrays"),
        ("run p.json --feed x=[1;2]", 1, "list written in JSON"),
        ("run p.json --feed x=1", 1, "must have shape [B, N, N]"),
        ("run p.json --feed x=1 --feed x=2", 1, "given twice"),
        ("run p.json --fetch sprad", 1, "did you mean 'spread'"),
        ("run p.json --place cpuu", 1, "did you mean 'cpu'"),
        ("run p.json --out a.npy", 1, "holds one array"),
        ("run p.json --out missing/a.npz", 1, "there is no folder missing"),
        ("convert p.json p.yaml", 1, "must end with .json"),
        ("schema export notes.txt", 1, "cannot write to notes.txt"),
        ("schema diff . .", 1, "holds no schemas"),
        ("schema diff p.json p.json", 1, "is not a schema"),
        ("schema diff notes.txt p.json", 1, "notes.txt: line 1, column 1"),
        ("", 2, "Usage"),
        ("frobnicate", 2, "No such command"),
        ("validate", 2, "Missing argument"),
        ("show p.json --shape x=a,b", 2, "as in x=8,3,3"),
        ("show p.json --out g.bmp", 2, "must end with"),
        ("run p.json --out p.json", 2, "must end with .npz or .npy"),
    ],
)
def test_mistakes_get_a_message_and_an_exit_code(cli, arguments, code, message):
    shutil.copy(SPREAD, "p.json")
    Path("notes.txt").write_text("some notes")
    np.save("objects.npy", np.array([{}], object))
    outcome = cli(*arguments.split())
    assert outcome.code == code
    assert message in outcome.err


def test_python_dash_m_survives_an_ascii_terminal(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    result = subprocess.run([sys.executable, "-m", "opdef", "describe", "eigh_grad"], cwd=ROOT, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"V\\u1d34" in result.stdout
