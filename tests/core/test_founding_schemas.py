"""The slots, attrs and dtypes of the founding ops, which saved programs and legacy graphs rely on."""

import numpy as np
import pytest

import opdef
from opdef.core.registry import get_op
from tests.helpers import build

INEXACT = "float32 float64 complex64 complex128"
SPECTRUM = "Eigenvalues Eigenvectors"
GRADIENTS = f"{SPECTRUM} Eigenvalues@GRAD Eigenvectors@GRAD"


@pytest.mark.parametrize(
    ("op_type", "inputs", "outputs", "attrs", "dtypes"),
    [
        ("eigh", "X", SPECTRUM, {"UPLO": "L"}, INEXACT),
        ("eigh_grad", GRADIENTS, "X@GRAD", {"UPLO": "L"}, INEXACT),
        ("eig", "X", SPECTRUM, {}, INEXACT),
        ("eig_grad", GRADIENTS, "X@GRAD", {}, "complex64 complex128"),
        ("real", "X", "Out", {}, "complex64 complex128"),
        ("imag", "X", "Out", {}, "complex64 complex128"),
        ("dot", "X Y", "Out", {}, f"float16 bfloat16 int32 int64 {INEXACT}"),
        (
            "fill_diagonal_tensor",
            "X Y",
            "Out",
            {"offset": 0, "dim1": 0, "dim2": 1},
            f"bool int8 uint8 int32 int64 float16 {INEXACT}",
        ),
    ],
)
def test_schema(op_type, inputs, outputs, attrs, dtypes):
    schema = get_op(op_type)
    assert [slot.name for slot in schema.inputs] == inputs.split()
    assert [slot.name for slot in schema.outputs] == outputs.split()
    assert schema.parse_attrs({}) == attrs
    assert {dtype.name for dtype in schema.inputs[schema.key_input].dtypes} == set(dtypes.split())


@pytest.mark.parametrize(("op_type", "attrs"), [("eigh", {"UPLO": "U"}), ("eig", {})])
def test_the_gradient_is_one_node_with_the_forward_attrs_and_zeros_for_an_unused_output(op_type, attrs):
    program, _, (dx,) = build(
        lambda x: opdef.gradients(getattr(opdef.ops, op_type)(x, **attrs).eigenvalues, [x]), np.eye(2, dtype=complex)
    )
    (node,) = [node for node in program.ops if node.type == f"{op_type}_grad"]
    assert (node.attrs, node.outputs) == (attrs, {"X@GRAD": [dx.name]})
    assert dx.name == "x0@GRAD"
    assert program.var(node.inputs["Eigenvectors@GRAD"][0]).known_zero


@pytest.mark.parametrize(("op_type", "values"), [("eigh_grad", "float64"), ("eig_grad", "complex128")])
def test_a_grad_op_needs_all_four_inputs_and_no_output(op_type, values):
    schema = get_op(op_type)
    assert schema.inputs[schema.key_input].name == "Eigenvectors@GRAD"
    with opdef.program_guard(opdef.Program()) as program:
        w, v = opdef.data("w", ["B", 3], values), opdef.data("v", ["B", 3, 3], "complex128")
    inputs = dict(zip(GRADIENTS.split(), [w, v, w, v], strict=True))
    for missing in inputs:
        with pytest.raises(opdef.InvalidArgumentError, match=f"input {missing} is required"):
            program.append_op(op_type, {slot: value for slot, value in inputs.items() if slot != missing})
    assert not program.append_op(op_type, inputs, {}).outputs.get("X@GRAD")
    program.append_op(op_type, inputs, {"X@GRAD": "dx"})
    assert program.var("dx").meta == v.meta
