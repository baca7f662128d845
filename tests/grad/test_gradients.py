"""What `gradients` adds to a program."""

import numpy as np
import pytest

import opdef
from opdef import gradients, ops


@pytest.fixture
def program():
    with opdef.program_guard(opdef.Program()) as program:
        yield program


def backward_types(program):
    return [op.type for op in program.ops if op.is_backward]


def test_gradients_are_named_after_their_values(program):
    x, y, unused = (opdef.data(name, ["B"], "float64") for name in ("x", "y", "unused"))
    hidden = ops.exp(x + y)
    loss = ops.sum(hidden * hidden)
    assert [g.name for g in gradients(loss, [x, y, unused])] == ["x@GRAD", "y@GRAD", "unused@GRAD"]
    assert program.var(f"{hidden.name}@GRAD").shape == hidden.shape


def test_a_second_call_takes_new_names_and_leaves_the_first_results(program):
    x = opdef.data("x", [], "float64")
    (first,) = gradients(x**3, x)
    (second,) = gradients(first, x)
    assert (first.name, second.name) == ("x@GRAD", "x@GRAD_0")
    assert opdef.Executor().run(program, {"x": 3}, ["x@GRAD", "x@GRAD_0"]) == [27, 18]


def test_a_seed_that_comes_back_as_the_gradient_keeps_its_name(program):
    x, seed = opdef.data("x", [2]), opdef.data("seed", [2])
    (gradient,) = gradients(x + 1, x, seed)
    assert (seed.name, gradient.name) == ("seed", "x@GRAD")


def test_only_what_the_results_need_is_added(program):
    class Product(opdef.OpMaker, type="test_product"):
        X = opdef.Input("...")
        Y = opdef.Input("...")
        Out = opdef.Output("...")

    class ProductGradOpMaker(opdef.GradOpMaker, op=Product):
        def apply(self, op):
            return {"X": op.grad("Out") * op.Y, "Y": ops.tanh(op.X) + 7}

    x, y = opdef.data("x", []), opdef.data("y", [])
    loss = Product.call(x, ops.exp(y))
    ops.log(x)
    gradients(loss, x)
    assert backward_types(program) == ["match_shape", "multiply"]
    used = {
        name for op in program.ops for slots in (op.inputs, op.outputs) for group in slots.values() for name in group
    }
    assert set(program.global_block().vars) == used


def test_known_zeros_cost_nothing_at_run_time(program):
    x = opdef.data("x", [3, 3], "float64")
    (gradient,) = gradients(ops.eigh(x).eigenvalues, x)
    assert "zero_gradient" in backward_types(program)
    plan = opdef.Executor(optimize=False).explain(program, {"x": np.eye(3)}, [gradient])
    assert "divide_by_gaps" not in plan


def test_a_gradient_that_needs_only_a_shape_computes_no_forward_value(program):
    x = opdef.data("x", ["B"], "float64")
    (gradient,) = gradients(ops.sum(-x), x)
    assert "sum(" not in opdef.Executor(optimize=False).explain(program, {"x": np.ones(2)}, [gradient])
    assert opdef.Executor().run(program, {"x": np.ones(2)}, [gradient])[0].tolist() == [-1, -1]


@pytest.mark.parametrize("fault", ["no rule", "rule raises", "bad seed"])
def test_a_refused_call_leaves_the_program_unchanged(program, fault):
    class Opaque(opdef.OpMaker, type="test_opaque"):
        X = opdef.Input("...")
        Out = opdef.Output("...")

    if fault == "rule raises":

        class OpaqueGradOpMaker(opdef.GradOpMaker, op=Opaque):
            def apply(self, op):
                return {"X": (op.grad("Out") * 2).no_such_thing}

    x = opdef.data("x", [None, 2])
    good, bad = ops.exp(x), ops.sum(ops.exp(Opaque.call(x)))
    before = str(program), list(program.global_block().vars)
    with pytest.raises(opdef.OpdefError):
        gradients([good, bad], x, [None, [1, 2] if fault == "bad seed" else None])
    assert (str(program), list(program.global_block().vars)) == before
    assert gradients(good, x)[0].name == "x@GRAD"


def test_it_works_outside_the_guard():
    with opdef.program_guard(opdef.Program()) as program:
        x = opdef.data("x", [], "float64")
    assert opdef.Executor().run(program, {"x": 3}, gradients(x * x, x)) == [6]


def test_variables_of_two_programs_are_refused():
    with opdef.program_guard(opdef.Program()):
        x = opdef.data("x", [])
    with opdef.program_guard(opdef.Program()):
        y = opdef.data("y", [])
        with pytest.raises(opdef.InvalidArgumentError, match="'x' belongs to another program than the enclosing"):
            ops.exp(x)
    with pytest.raises(opdef.InvalidArgumentError, match="'y' belongs to another program than 'x'"):
        gradients(x, y)
