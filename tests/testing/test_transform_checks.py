"""The checker finds a wrong forward rule, and faults in an op that holds a body."""

import functools

import numpy as np
import pytest

import opdef
from opdef import extend, ops
from opdef.testing import check_op
from tests.testing.planted import failures, only_failure


def product(jvp):
    class Product(opdef.OpMaker, type="planted"):
        X = opdef.Input("N", dtypes=["complex128"])
        Y = opdef.Input("N", dtypes=["complex128"])
        Out = opdef.Output("N")

    opdef.kernel(Product)(lambda ctx, X, Y: X * Y)

    class ProductGradOpMaker(opdef.GradOpMaker, op=Product):
        def apply(self, op):
            return {"X": op.grad("Out") * op.Y.conj(), "Y": op.grad("Out") * op.X.conj()}

        def jvp(self, op):
            return {"Out": jvp(op, op.tangent("X"), op.tangent("Y"))}

    return Product


def test_a_right_forward_rule_passes():
    assert check_op(product(lambda op, dx, dy: dx * op.Y + op.X * dy), quick=True).passed["jvp"]


@pytest.mark.parametrize(
    ("jvp", "moving"),
    [
        (lambda op, dx, dy: dx * op.Y, "X and Y"),
        (lambda op, dx, dy: None, "X and Y"),
        (lambda op, dx, dy: dx * op.Y.conj() + op.X * dy, "X and Y"),
        (lambda op, dx, dy: dx * op.Y + op.X * dy if op.needs("X") else None, "Y"),
    ],
)
def test_a_wrong_one_is_found(jvp, moving):
    assert f"as {moving} moves" in only_failure(product(jvp), "jvp", quick=True).message


def solver(sign=-1, function=None):
    class Solve(opdef.OpMaker, type="planted"):
        B = opdef.Input("N", dtypes=["float32", "float64"])
        product = opdef.Body()
        X = opdef.Output("N")

    @opdef.kernel(Solve)
    def by_columns(ctx, B, product):
        return np.linalg.solve(np.stack([product(column) for column in np.eye(len(B), dtype=B.dtype)], 1), B)

    class SolveGradOpMaker(opdef.GradOpMaker, op=Solve):
        def apply(self, op):
            adjoint = Solve.call(op.grad("X"), op.product)
            return {"B": adjoint, "product": extend.body_gradients(op.product, [op.X], [sign * adjoint])[1]}

    def symmetric(a, v, *, shift):
        return a @ (a.mT @ v) + ops.exp(shift) * v

    @opdef.samples(Solve)
    def cases(draw):
        yield {"B": draw(3), "product": function or functools.partial(symmetric, draw(3, 2), shift=draw())}

    return Solve


def test_an_op_with_a_body_gets_every_check():
    passed = check_op(solver()).passed
    assert all(passed[name] for name in ("second gradient", "jvp", "vmap", "symbolic shapes", "save and load", "eager"))


def test_a_wrong_gradient_of_what_the_body_closes_over_is_found():
    assert "with respect to product[0]" in only_failure(solver(sign=1), "gradient").message


def test_a_wrong_batch_rule_for_what_it_closes_over_is_found():
    op = solver()

    @extend.batch_rule(op)
    def with_the_first_entry(batch, B, product):
        first = [x.value[0] if x.is_batched else x.value for x in product.captured]
        return None if B.is_batched else extend.Mapped(op.call(B.value, lambda v: product.graph(v, *first)), False)

    assert "under vmap over product[0]" in only_failure(op, "vmap", order=0).message


def test_a_body_that_no_sample_gives_is_a_gap():
    op = solver()
    op.schema.samples.clear()
    assert "add valid calls with @opdef.samples" in failures(op)["coverage"].message


def test_a_sample_that_gives_no_usable_function_is_named():
    with pytest.raises(opdef.InvalidArgumentError, match="sample 0 is malformed: product takes a function, not int"):
        check_op(solver(function=3))
    tensor = opdef.to_tensor(2.0)
    assert "bind an array with functools.partial" in failures(solver(function=lambda v: v * tensor))["coverage"].message
