"""Small ops into which tests plant one fault, and ways to ask the checker about them."""

import numpy as np
import pytest

import opdef
from opdef.testing import check_op


def failures(op, **options):
    with pytest.raises(AssertionError) as caught:
        check_op(op, **options)
    return {failure.check: failure for failure in caught.value.report.failures}


def only_failure(op, check, **options):
    found = failures(op, **options)
    assert list(found) == [check], [failure.message for failure in found.values()]
    return found[check]


def square(compute=lambda x: x * x, slope=lambda op: 2 * op.X.conj(), dtypes=("float32", "float64"), **traits):
    class Square(opdef.OpMaker, type="planted", **traits):
        X = opdef.Input("... N", dtypes=dtypes)
        Out = opdef.Output("... N")

    @opdef.kernel(Square, backend="any")
    def reference(ctx, X):
        return compute(X)

    if slope:

        class Rule(opdef.GradOpMaker, op=Square):
            def apply(self, op):
                return {"X": op.grad("Out") * slope(op)}

    return Square


def forward_only(compute, **options):
    return square(compute, slope=None, differentiable=False, **options)


def decomposition(skips):
    """A user's `eigh`, whose rule leaves out the gaps that `skips` marks."""

    class Mine(opdef.OpMaker, type="planted", spectrum=opdef.extend.Spectrum("W", {"V": -1})):
        X = opdef.Input("... N N", dtypes=["float64"], domain=opdef.HERMITIAN)
        W = opdef.Output("... N")
        V = opdef.Output("... N N")

    opdef.composite(Mine)(lambda X: tuple(opdef.ops.eigh(X)))

    class Rule(opdef.GradOpMaker, op=Mine):
        def apply(self, op):
            turns, gaps = op.V.mT @ op.grad("V"), op.W[..., None, :] - op.W[..., None]
            core = (turns - turns.mT) / 2 / np.where(skips(gaps), np.inf, gaps)
            return {"X": op.V @ (core + opdef.ops.diag_embed(op.grad("W"))) @ op.V.mT}

    return Mine
