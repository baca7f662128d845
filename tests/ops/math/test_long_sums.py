"""Adding these terms one by one in float32 is off by 2e-3."""

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, gradient, run

COUNT = 200_000
TENTH = float(np.float32(0.1))
TOTAL = COUNT * TENTH


def tenths(*shape, dtype="float32"):
    return np.full(shape, TENTH, dtype)


def scattered(x):
    return ops.scatter_add(np.zeros((1, 2), x.dtype), np.zeros(x.shape[0], int), x, axis=0)


DOWN_THE_COLUMNS = {
    "sum": (lambda x: ops.sum(x, 0), TOTAL),
    "mean": (lambda x: ops.mean(x, 0), TENTH),
    "mean of computed terms": (lambda x: ops.mean(x + x, 0), 2 * TENTH),
    "cumsum": (lambda x: ops.cumsum(x, 0)[-1], TOTAL),
    "scatter_add": (scattered, TOTAL),
    "1-norm": (lambda x: ops.vector_norm(x, axis=0, ord=1), TOTAL),
    "2-norm": (lambda x: ops.vector_norm(x, axis=0), TENTH * COUNT**0.5),
    "einsum": (lambda x: ops.einsum("ij,ij->j", x, x), TOTAL * TENTH),
    "dot": (lambda x: ops.dot(x.mT, x.mT), TOTAL * TENTH),
    "matmul": (lambda x: x.mT @ x, TOTAL * TENTH),
    "vector times matrix": (lambda x: x[:, 0] @ x, TOTAL * TENTH),
    "vector times vector": (lambda x: x[::-1, 0] @ x[:, 1], TOTAL * TENTH),
}
# In runs of 4096, which a library may add one by one.
PRODUCTS = {"einsum", "dot", "matmul", "vector times matrix", "vector times vector"}


@pytest.fixture(params=["reference", "optimised", "compiled", "eager", "portable", "dask"])
def compute(request):
    """`compute(function, array)`, on each path that a sum can take."""
    if request.param == "eager":
        return lambda function, x: np.asarray(function(opdef.to_tensor(x)))
    if request.param == "dask":
        da = pytest.importorskip("dask.array")

        def on_chunks(function, x):
            program, _, output = build(function, x)
            return opdef.Executor(place="dask").run(program, {"x0": da.from_array(x, (len(x) // 2, -1))}, [output])[0]

        return on_chunks
    request.getfixturevalue("compiled" if request.param == "compiled" else "uncompiled")
    place = request.getfixturevalue("strict_place") if request.param == "portable" else "cpu"
    return lambda function, x: run(function, x, place=place, optimize=request.param != "reference")


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", DOWN_THE_COLUMNS)
def test_a_long_sum_keeps_single_precision(compute, name, dtype):
    function, expected = DOWN_THE_COLUMNS[name]
    found = compute(function, tenths(COUNT, 2, dtype=dtype))
    assert found.dtype.itemsize <= np.dtype(dtype).itemsize
    np.testing.assert_allclose(found, expected, rtol=5e-5 if name in PRODUCTS else 1e-6)


def test_long_sums_of_powers_and_exponentials(compute):
    x = tenths(COUNT, 2)
    x[0] = 1
    total = np.e + (COUNT - 1) * np.exp(TENTH)
    np.testing.assert_allclose(compute(lambda x: ops.softmax(x, 0), x)[0], np.e / total, rtol=1e-6)
    np.testing.assert_allclose(compute(lambda x: ops.log_softmax(x, 0), x)[0], 1 - np.log(total), rtol=1e-6)
    np.testing.assert_allclose(compute(lambda x: ops.logsumexp(x, 0), x), np.log(total), rtol=1e-6)
    cubes = 1 + (COUNT - 1) * TENTH**3
    np.testing.assert_allclose(compute(lambda x: ops.vector_norm(x, axis=0, ord=3), x), cubes ** (1 / 3), rtol=1e-6)


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: ops.take(x, np.zeros(COUNT, int), axis=0),
        lambda x: ops.take_along_axis(x, np.zeros((COUNT, 2), int), axis=0),
        lambda x: ops.broadcast_to(x, (COUNT, 2)),
        lambda x: ops.cumsum(ops.pad(x, [(0, COUNT - 1), (0, 0)]), 0),
    ],
)
def test_the_gradient_of_a_value_that_is_read_many_times(spread):
    np.testing.assert_allclose(gradient(lambda x: spread(x) * 0.1, tenths(1, 2)), TOTAL, rtol=1e-6)


def test_a_sum_of_many_pieces(uncompiled, small_pieces):
    program, feed, total = build(lambda x: ops.sum(abs(-x), 0), tenths(COUNT // 2, 2))
    executor = opdef.Executor()
    assert "pieces of" in executor.explain(program, feed, [total])
    np.testing.assert_allclose(executor.run(program, feed, [total])[0], TOTAL / 2, rtol=2e-6)


def test_long_recurrences_windows_and_residuals():
    np.testing.assert_allclose(
        run(ops.linear_recurrence, np.ones(5000, "f"), tenths(5000))[-1], 5000 * TENTH, rtol=1e-6
    )
    shrunk = run(lambda x: ops.resize2d(x, size=(1, 1), mode="area"), tenths(1, 5000))
    np.testing.assert_allclose(shrunk, TENTH, rtol=1e-6)
    folded = run(lambda x: ops.fold2d(x, size=(1, 1), padding=(0, 1499)), tenths(1, 1500, 1, 1500))
    np.testing.assert_allclose(folded, 1500 * TENTH, rtol=1e-6)
    unexplained = run(lambda a, b: ops.lstsq(a, b)[1], np.eye(COUNT, 1, dtype="f"), tenths(COUNT, 2))
    np.testing.assert_allclose(unexplained, (COUNT - 1) * TENTH**2, rtol=1e-6)


@pytest.mark.parametrize("rows", [4, 2**16])
@pytest.mark.parametrize(("dtype", "huge", "tiny"), [("float32", 2e38, 2e-38), ("float64", 1e308, 3e-308)])
def test_a_mean_neither_overflows_nor_underflows_on_the_way(compute, rows, dtype, huge, tiny):
    row = np.array([huge, tiny, np.inf, np.nan], dtype)
    np.testing.assert_allclose(compute(lambda x: ops.mean(-x, 0), np.tile(row, (rows, 1))), -row, rtol=1e-6)


def test_a_product_and_its_gradient_do_not_overflow_on_the_way():
    x = np.array([1e30, 1e30, 1e-30, 1e-30], "float32")
    np.testing.assert_allclose(run(ops.prod, x), 1, rtol=1e-6)
    np.testing.assert_allclose(run(ops.cumprod, x), [1e30, np.inf, 1e30, 1], rtol=1e-6)
    np.testing.assert_allclose(gradient(ops.prod, x), 1 / x, rtol=1e-6)
    np.testing.assert_allclose(gradient(lambda x: ops.cumprod(x)[-1], x), 1 / x, rtol=1e-6)


def test_a_long_product_keeps_single_precision():
    factor = 1 + 2.0**-20
    x = np.full(COUNT, factor, "float32")
    np.testing.assert_allclose([run(ops.prod, x), run(ops.cumprod, x)[-1]], factor**COUNT, rtol=1e-6)
