"""Each generated form against its op's reference kernel, on the calls that `check_op` makes."""

import os
import warnings

import numpy as np
import pytest

import opdef
from opdef.backends.cpu.codegen.forms import FORMS
from opdef.core.dtypes import HALF
from opdef.core.slots import regrouped
from opdef.testing.comparison import require_same_outputs
from tests.backends.lanes import at_once, generated_ops
from tests.helpers import build
from tests.testing.cases import checker_cases

# Each call is compiled, so by default only some are made, evenly spread.
MOST_CALLS = int(os.environ.get("OPDEF_TEST_CALLS_PER_FORM", 2))
PLAN_ONLY = {"checkpoints", "eigvals_alone", "transposed_matmul"}


def calls_of(op_type):
    cases = checker_cases(op_type)
    usable = [x for x in cases if x.call.size and x.call.dtype not in HALF and not isinstance(x.outcome, Exception)]
    return usable[:: max(1, -(-len(usable) // MOST_CALLS))]


@pytest.mark.parametrize("op_type", sorted(FORMS.keys() - PLAN_ONLY - {"full", "zero_gradient"}))
def test_a_form_agrees_with_the_reference_alone_and_in_lanes(op_type):
    compiled = set()
    for case in calls_of(op_type):
        call, arrays = case.call, [x for group in case.call.inputs for x in group]

        def results(*operands, call=call):
            return [y for group in call.apply(regrouped(operands, call.inputs)) for y in group]

        # A view by itself is never compiled, so it gets something to look at.
        def of_copies(*operands, results=results):
            return [y.copy() for y in results(*(x.copy() for x in operands))]

        for in_lanes, given in (False, arrays), (True, [np.stack([x] * 11) for x in arrays]):
            run, executor = build(opdef.vmap(of_copies) if in_lanes else of_copies, *given), opdef.Executor()
            with at_once(in_lanes), warnings.catch_warnings(action="ignore"):
                found, compiled = executor.run(*run), compiled | generated_ops(executor.explain(*run))
            entry = regrouped([y[-1] if in_lanes else y for y in found], case.outcome)
            with np.errstate(invalid="ignore"):
                require_same_outputs(call, entry, case.outcome, "generated code disagrees with the reference")
    assert compiled
