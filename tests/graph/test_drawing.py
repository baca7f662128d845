import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.graph.drawing import render, to_dot
from tests.helpers import build

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")


def test_edges_carry_shapes_and_backward_nodes_share_a_frame():
    program, _, _ = build(lambda x: opdef.gradients(ops.eigh(x, "U").eigenvalues * 2.5, x), np.ones((4, 3, 3)))
    forward, backward = to_dot(program).split("subgraph cluster_backward")
    backward, edges = backward.split("}", 1)
    assert "eigh\\nUPLO='U'" in forward
    assert "multiply\\nY=2.5" in forward
    assert backward.count("label=") == 1 + sum(op.is_backward for op in program.ops)
    assert "eigh_grad" in backward
    assert all("float64[" in line for line in edges.splitlines() if "->" in line)
    assert "float64[4, 3]" in edges


@needs_dot
@pytest.mark.parametrize("name", ['a"]; evil [label="', "<b>&amp;{x|y}", "back\\N\\", "données"])
def test_names_stay_text_in_the_notebooks_picture(name):
    with opdef.program_guard(opdef.Program()) as program:
        ops.exp(opdef.data(name, ["B"]))
    texts = [element.text for element in ElementTree.fromstring(program._repr_svg_()).findall(".//{*}text")]
    assert f"data {name}" in texts


@pytest.mark.parametrize("missing", ["package", "program"])
def test_without_graphviz_a_picture_says_what_to_install(monkeypatch, tmp_path, missing):
    program, _, _ = build(ops.exp, 1.0)
    if missing == "package":
        monkeypatch.setitem(sys.modules, "graphviz", None)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(opdef.PreconditionNotMetError, match=r"a picture needs .*Graphviz"):
        render(program, "svg")
    assert program._repr_svg_() is None
