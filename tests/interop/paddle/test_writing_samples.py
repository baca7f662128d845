"""The calls that `check_op` makes of each op, as files: each gives the same results, or is refused by name."""

import pytest

import opdef
from opdef.interop.paddle.table import WRITINGS
from opdef.testing.calls import observed
from tests.interop.paddle.legacy import PaddleError, assert_agree
from tests.testing.cases import checker_cases

# Paddle has few kernels for other dtypes, and for empty tensors.
DTYPES = {"float64", "complex128", "int64", "int32", "bool"}


def ordinary(case):
    if case.graph is None or isinstance(case.outcome, Exception):
        return False
    arrays = [*case.call.arrays.values(), *(array for group in case.outcome for array in group)]
    return all(array.dtype.name in DTYPES and array.size for array in arrays)


# Its result is always empty, so test_blocks.py uses it in a larger program.
@pytest.mark.parametrize("op_type", sorted(WRITINGS.keys() - {"empty_of_sizes"}))
def test_a_written_call_gives_the_same_results(op_type, run_file, tmp_path):
    compared = 0
    for index, case in enumerate(filter(ordinary, checker_cases(op_type))):
        graph, path = case.graph, tmp_path / f"{index}.pdmodel"
        with opdef.program_guard(graph.program):
            outputs = list(observed(case.call, graph.outputs).values())
        try:
            opdef.save(graph.program, path, outputs)
            found = run_file(path, graph.feed)
        except opdef.UnimplementedError as error:
            if "have no legacy form" not in str(error):
                raise
        except PaddleError as error:
            if "kernel" not in str(error).lower():
                raise
        else:
            assert_agree(found, graph.run(outputs), 1e-6)
            compared += 1
    assert compared
