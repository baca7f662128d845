"""A notebook cell may run again. Taking the place of anything else needs `replace=True`."""

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.ops.math.arithmetic import Negative
from opdef.ops.math.sum import Mean
from tests.helpers import gradient, run

DECLARATION = """
class Scaled(opdef.OpMaker, type="scaled"):
    X = opdef.Input("...", dtypes=["float64"])
    Out = opdef.Output("...")
"""
KERNEL = """
@opdef.kernel(Scaled)
def scaled(ctx, X):
    return {0} * X
"""
RULE = """
class ScaledGradOpMaker(opdef.GradOpMaker, op=Scaled):
    def apply(self, op):
        return {{"X": {0} * op.grad("Out")}}
"""
ONE = np.ones(1)


@pytest.fixture
def notebook():
    names = {"__name__": "__main__", "opdef": opdef}
    exec(DECLARATION + (KERNEL + RULE).format(2), names)
    return names


@pytest.fixture
def restored_built_ins(monkeypatch):
    for schema in (Negative.schema, Mean.schema):
        monkeypatch.setattr(schema, "kernels", list(schema.kernels))
        for field in ("grad_maker", "composite", "infer"):
            monkeypatch.setattr(schema, field, getattr(schema, field))
    yield
    opdef.core.registry.note_change()


@pytest.mark.parametrize("cell", [DECLARATION + KERNEL + RULE, KERNEL + RULE])
def test_a_cell_runs_again_with_an_edit(notebook, cell):
    assert run(ops.scaled, ONE) == gradient(ops.scaled, ONE) == 2
    exec(cell.format(3), notebook)
    assert run(ops.scaled, ONE) == gradient(ops.scaled, ONE) == ops.scaled(ONE).numpy() == 3


def test_a_plan_made_before_the_edit_is_not_used_after_it(notebook):
    with opdef.program_guard(opdef.Program()) as program:
        y = ops.scaled(opdef.data("x", [1], "float64"))
    executor = opdef.Executor()
    assert executor.run(program, {"x": ONE}, y) == [2]
    exec(KERNEL.format(3), notebook)
    assert executor.run(program, {"x": ONE}, y) == [3]


@pytest.mark.parametrize("cell", [DECLARATION, KERNEL, RULE])
def test_another_module_cannot_take_a_place_by_accident(notebook, cell):
    with pytest.raises(opdef.InvalidArgumentError, match=r"already defined by __main__\..*replace=True"):
        exec(cell.format(3), {**notebook, "__name__": "elsewhere"})
    assert run(ops.scaled, ONE) == gradient(ops.scaled, ONE) == 2


def replace_op(**word):
    class Negative(opdef.OpMaker, type="negative", **word):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    opdef.composite(Negative)(lambda X: 5 * X)


def replace_kernel(**word):
    opdef.kernel(Negative, backend="any", **word)(lambda ctx, X: 5 * X)


def replace_gradient(**word):
    class NegativeGradOpMaker(opdef.GradOpMaker, op=Negative, **word):
        def apply(self, op):
            return {"X": 5 * op.grad("Out")}


def replace_composite(**word):
    opdef.composite(Mean, **word)(lambda X, **attrs: 5 * ops.sum(X))


@pytest.mark.usefixtures("restored_built_ins")
@pytest.mark.parametrize(
    ("replace", "observe"),
    [
        (replace_op, lambda: run(ops.negative, ONE)),
        (replace_kernel, lambda: run(ops.negative, ONE)),
        (replace_gradient, lambda: gradient(ops.negative, ONE)),
        (replace_composite, lambda: run(ops.mean, ONE)),
    ],
)
def test_replacing_a_built_in_needs_the_word(replace, observe):
    before = observe()
    with pytest.raises(opdef.InvalidArgumentError, match=r"already defined by opdef\..*replace=True"):
        replace()
    assert observe() == before != 5
    replace(replace=True)
    assert observe() == 5
