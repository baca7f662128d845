"""A user's whole op, and all that follows from its declaration."""

import inspect

import numpy as np
import pytest

import opdef
from opdef import ops


@pytest.fixture
def cube_op():
    class Cube(opdef.OpMaker, type="cube"):
        """A multiple of the cube of each element."""

        X = opdef.Input("...", dtypes=["float32", "float64"])
        Out = opdef.Output("...")
        factor: float = opdef.Attr(1.0, gt=0)

    @opdef.kernel(Cube)
    def cube(ctx, X, *, factor):
        return factor * X**3

    class CubeGradOpMaker(opdef.GradOpMaker, op=Cube):
        def apply(self, op):
            return {"X": 3 * op.factor * op.X**2 * op.grad("Out")}

    return Cube


def derivatives(op, x):
    found = [op.call(x, factor=2.0)]
    for _ in range(4):
        found += opdef.gradients(found[-1], [x])
    return found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_order_in_a_program_after_loading_and_eagerly(cube_op, dtype, tmp_path):
    x = np.array([1, -2], dtype)
    expected = np.array([[2, -16], [6, 24], [12, -24], [12, 12], [0, 0]], dtype)
    with opdef.program_guard(opdef.Program()) as program:
        fetches = derivatives(cube_op, opdef.data("x", ["N"], dtype))
    opdef.save(program, tmp_path / "cube.json", fetches)
    for found in (
        opdef.Executor().run(program, {"x": x}, fetches),
        opdef.Executor(optimize=False).run(opdef.load(tmp_path / "cube.json"), {"x": x}),
        [tensor.numpy() for tensor in derivatives(cube_op, opdef.to_tensor(x, requires_grad=True))],
    ):
        np.testing.assert_array_equal(np.stack(found), expected, strict=True)


def test_it_passes_the_checker(cube_op):
    assert opdef.testing.check_op(cube_op).passed["second gradient"]


@pytest.mark.usefixtures("cube_op")
def test_its_function_has_a_signature_and_a_docstring():
    assert str(inspect.signature(ops.cube)) == "(x: OperandLike, factor: float = 1.0) -> Operand"
    assert ops.cube.__doc__.startswith("A multiple of the cube of each element.\n\nArgs:\n    x: (shape [...]; float32")
    assert ops.cube(2, 0.5).item() == 4


def test_the_legacy_view_and_the_listing(cube_op):
    with opdef.program_guard(opdef.Program()) as program:
        opdef.data("x", ["B", 3])
    node = program.append_op("cube", {"X": "x"}, {"Out": "y"}, {"factor": 2})
    assert (node.type, node.inputs, node.outputs, node.attrs) == ("cube", {"X": ["x"]}, {"Out": ["y"]}, {"factor": 2})
    with pytest.raises(opdef.InvalidArgumentError, match="greater than 0"):
        program.append_op("cube", {"X": "y"}, {"Out": "z"}, {"factor": -1})
    assert program.ops == [node]
    assert str(program) == "block 0 {\n  data x: float32[B, 3]\n  y: float32[B, 3] = cube(X=x, factor=2.0)\n}"
