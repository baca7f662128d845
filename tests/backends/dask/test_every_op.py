"""Every op, with its gradient, gives on chunks what it gives on whole arrays."""

import warnings

import dask.array as da
import numpy as np
import pytest

import opdef
from opdef.core import registry
from opdef.core.rows import is_elementwise
from opdef.testing.calls import Graph, differentiable, observed, sources_of
from opdef.testing.selection import Selection

SCHEMAS = {schema.type: schema for schema in registry.all_ops() if not (schema.inputs and is_elementwise(schema))}


def with_gradients(graph):
    with opdef.program_guard(graph.program):
        results = observed(graph.call, graph.outputs)
        targets, sources = differentiable(results).values(), differentiable(sources_of(graph.call.schema, graph.inputs))
        if not (targets and sources and graph.call.schema.traits.differentiable):
            return list(results.values())
        return [*results.values(), *opdef.gradients([abs(y) ** 2 for y in targets], list(sources.values()))]


@pytest.mark.parametrize("op_type", SCHEMAS)
def test_op_on_chunks(op_type):
    cases = [case for case in Selection(SCHEMAS[op_type], seed=0).cases if not isinstance(case.outcome, Exception)]
    assert cases
    for number, case in enumerate(cases):
        graph = Graph(case.call)
        fetches = with_gradients(graph)
        feed = {
            name: da.from_array(x, chunks=1 + number % 2 + (x.size > 40), name=False) for name, x in graph.feed.items()
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", opdef.DegenerateSpectrumWarning)
            try:
                expected = graph.run(fetches)
            except opdef.OpdefError:
                continue
            results = opdef.Executor(place="dask").run(graph.program, feed, fetches)
        for result, wanted in zip(results, expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), case.call
            tol = {2: 3e-2}.get(min(x.real.itemsize for x in [*graph.feed.values(), wanted]), 2e-4)
            np.testing.assert_allclose(result.astype(complex), wanted.astype(complex), tol, tol, err_msg=str(case.call))
