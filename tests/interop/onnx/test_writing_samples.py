"""The calls that `check_op` makes of each op, and their gradients: each file gives the same results, or is refused."""

import contextlib
import itertools

import numpy as np
import pytest

import opdef
from opdef.core import registry
from opdef.core.dtypes import INTEGER, is_complex
from opdef.core.labels import is_elementwise
from opdef.interop.onnx.writer import Writer
from opdef.testing.calls import CallProgram, observed
from opdef.testing.comparison import coarsest
from opdef.testing.gradient_checks import Backward, has_gradient
from opdef.testing.selection import Selection
from tests.interop.onnx.runtimes import assert_same, run_reference, saved

pytestmark = pytest.mark.filterwarnings("ignore:ONNX cannot hold what opdef does", "ignore:check_kink")

ENTRIES = sorted(Writer.table)
COMPOSITES = [
    *("at_kink", "clip", "depend", "dropout", "elu", "full_like", "hard_sigmoid", "hard_swish", "kron", "layer_norm"),
    *("leaky_relu", "norm", "prelu", "random_integers", "random_normal", "random_split", "random_uniform", "silu"),
    *("softplus", "top_k", "trace"),
]
# Those that are written only in part, as their notes say. Any other op must be written for every real call.
LIMITED = {"det", "norm", "unique_all"}
# These need a sorted line, a modest size, or a float to hold NaN. An infinite determinant depends on the method.
ORDINARY_VALUES_ONLY = {"searchsorted", "bins", "empty_of_sizes", "check_converged", "det"}
TOLERANCES = {8: 1e-11, 4: 5e-5, 2: 0.03}


class FirstCall(Selection):
    """To choose all calls takes far longer than to write one."""

    def _add(self, *args, **kwargs):
        return bool(self.cases) or super()._add(*args, **kwargs)


def real_calls(op_type, selection=Selection):
    for case in selection(registry.get_op(op_type), 0, quick=True).cases:
        if case.graph and not isinstance(case.outcome, Exception):
            arrays = [*case.call.arrays.values(), *itertools.chain(*case.outcome)]
            if not any(is_complex(array.dtype) for array in arrays):
                yield case


def results_and_gradients(graph):
    with opdef.program_guard(graph.program):
        yield list(observed(graph.call, graph.outputs).values())
    if has_gradient(graph) and (gradients := Backward(graph).whole()):
        yield list(gradients.values())


def with_hard_values(array, rng):
    if array.dtype in INTEGER:
        least, most = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
        pool = [0, 1, 2, 7, most, most - 1, most // 3, least + 1, *([-1, -2, -7] if least else [])]
    else:
        pool = [np.nan, np.inf, -np.inf, 0, 0, 1, -1, 2, -2, 0.5, -0.5, 2.5]
    return np.where(rng.random(array.shape) < 0.5, rng.choice(np.array(pool, array.dtype), array.shape), array)


def other_feeds(graph):
    """Hard values, and where dims are symbolic, each size made 0 and 1."""
    call, rng = graph.call, np.random.default_rng(0)
    # Across several inputs, infinities may meet in another order. NaN has no integer value.
    varied = list(call.arrays)[: None if is_elementwise(call.schema) else 1]
    casts = any(isinstance(value, np.dtype) and value in INTEGER for value in call.attrs.values())
    if not casts and call.schema.type not in ORDINARY_VALUES_ONLY:
        yield graph.feed | {name: with_hard_values(graph.feed[name], rng) for name in varied}
    sizes = {size for array in graph.feed.values() for size in array.shape} if graph.symbolic else ()
    for old, new in itertools.product(sizes, (0, 1)):
        yield {
            name: array[(*(slice(new if size == old else None) for size in array.shape), ...)]
            for name, array in graph.feed.items()
        }


def compare(graph, feeds_of, runtime, path):
    """Returns how many files were compared."""
    compared = 0
    for outputs in results_and_gradients(graph):
        try:
            saved(graph.program, path, outputs)
        except opdef.UnimplementedError as error:
            if graph.call.schema.type in LIMITED and "have no ONNX form" in str(error):
                continue
            raise
        feeds, expected = [graph.feed], [graph.run(outputs)]
        for feed in feeds_of(graph):
            with contextlib.suppress(opdef.InvalidArgumentError, opdef.PreconditionNotMetError):
                expected.append(graph.run(outputs, feed))
                feeds.append(feed)
        precision = coarsest(array.dtype for array in [*graph.feed.values(), *expected[0]])
        for feed, found, right in zip(feeds, runtime(path, *feeds), expected, strict=True):
            try:
                assert_same(found, right, TOLERANCES[precision.itemsize])
            except AssertionError as error:
                error.add_note(f"{graph.call} with {feed}")
                raise
        compared += 1
    return compared


def test_the_table_names_only_ops_that_exist():
    assert set(ENTRIES) <= {schema.type for schema in registry.all_ops()}


@pytest.mark.parametrize("op_type", ENTRIES + COMPOSITES)
def test_every_call_gives_the_same_in_onnx_runtime(op_type, onnxruntime, tmp_path):
    compared = 0
    for case in real_calls(op_type):
        graphs = [case.graph]
        if case.thorough or case.call.dtype == "float32":
            # Some sizes cannot be symbolic, such as a convolution's window.
            with contextlib.suppress(opdef.UnimplementedError):
                graphs.append(CallProgram(case.call, symbolic=True))
        compared += sum(compare(graph, other_feeds, onnxruntime, tmp_path / "m.onnx") for graph in graphs)
    assert compared


@pytest.mark.parametrize("op_type", ENTRIES)
def test_one_call_gives_the_same_in_the_reference_evaluator(op_type, tmp_path):
    cases = real_calls(op_type, Selection if op_type in LIMITED else FirstCall)
    assert any(compare(case.graph, lambda _: [], run_reference, tmp_path / "m.onnx") for case in cases)
