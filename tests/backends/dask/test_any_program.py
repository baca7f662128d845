"""Every op, and seeded random programs, give on chunks what they give on whole arrays."""

import math

import dask.array as da
import numpy as np
import pytest

import opdef
from opdef.core import registry
from opdef.core.labels import is_batched
from opdef.testing.calls import CallProgram, differentiable, observed, sources_of
from tests.runtime.test_random_programs import PROGRAMS, RandomProgram
from tests.testing.cases import checker_cases

# The others are all cut by their `...` patterns, a promise that check_op tests.
WITH_RULES = [s for s in registry.all_ops() if not is_batched(s) or s.type in ("matmul", "dot", "solve", "lstsq")]
MOST_CALLS = 4
# For `while_loop` it is the gradient, which holds a value for each step.
SIZED_BY_VALUES = ["bins", "empty_of_sizes", "nonzero", "unique_all", "while_loop"]


def halved(array):
    return da.from_array(array, tuple(max(1, math.ceil(size / 2)) for size in array.shape), name=False)


def with_gradients(graph):
    with opdef.program_guard(graph.program):
        results = observed(graph.call, graph.outputs)
        targets, sources = differentiable(results).values(), differentiable(sources_of(graph.call.schema, graph.inputs))
        if not (targets and sources and graph.call.schema.traits.differentiable):
            return list(results.values())
        return [*results.values(), *opdef.gradients([abs(y) ** 2 for y in targets], list(sources.values()))]


@pytest.mark.parametrize("schema", WITH_RULES, ids=lambda schema: schema.type)
def test_op_and_its_gradient(schema):
    calls = [case.call for case in checker_cases(schema.type) if case.graph and case.thorough]
    assert calls
    for call in calls[:MOST_CALLS]:
        graph = CallProgram(call)
        fetches = with_gradients(graph)
        chunked = {name: halved(array) for name, array in graph.feed.items()}
        if schema.type in SIZED_BY_VALUES:
            with pytest.raises(opdef.UnimplementedError, match='place="dask" needs every size before a run starts'):
                graph.run(fetches, chunked, "dask", True)
            return
        results = graph.run(fetches, chunked, "dask", True)
        for result, wanted in zip(results, graph.run(fetches), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-9, atol=1e-9, err_msg=str(call), strict=True)


@pytest.mark.parametrize("seed", range(PROGRAMS // 3))
def test_random_program(seed):
    case = RandomProgram(seed)
    feed = {
        name: da.from_array(x, tuple(size // int(case.rng.integers(1, 3)) + 1 for size in x.shape), name=False)
        for name, x in case.feed.items()
    }
    # A low limit makes the planner cut more finely than the feeds are cut.
    with opdef.flags(memory_limit=4 * max(2000, case.feed["x0"].nbytes) if seed % 2 else None):
        lazy = opdef.Executor(place="dask").run(case.program, feed, case.fetches, return_numpy=False)
    expected = opdef.Executor(optimize=False).run(case.program, case.feed, case.fetches)
    tolerance = 5000 * np.finfo(case.dtype).eps
    for found, wanted in zip(da.compute(*lazy), expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale, strict=True)
