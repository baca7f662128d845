"""The calls that a quick `check_op` makes. Several tests run them all, and choosing them takes long."""

import functools

from opdef.core import registry
from opdef.testing.selection import Selection


@functools.cache
def checker_cases(op_type):
    cases = Selection(registry.get_op(op_type), seed=0, quick=True).cases
    for case in cases:
        if case.graph:
            case.graph.executors.clear()
    return cases
