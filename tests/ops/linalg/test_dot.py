import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opdef
from opdef import ops
from tests.helpers import gradient, random, run

DTYPES = ["float16", ml_dtypes.bfloat16, "float32", "float64", "int32", "int64", "complex64", "complex128"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(5,), (3, 8), (2, 3, 1), (70, 130), (2, 40_000)])
def test_small_integers_give_the_exact_sum_rounded_once(place, rng, dtype, shape):
    x, y = (np.round(2 * random(rng, shape, np.result_type(dtype, float))) for _ in range(2))
    found = run(ops.dot, x.astype(dtype), y.astype(dtype), place=place)
    assert_array_equal(found, np.asarray((x * y).sum(-1)).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_operand_has_its_own_strides(place, rng, dtype):
    x, y = (rng.integers(-3, 4, shape) for shape in [(2, 40, 129), (64, 80, 2)])

    def strided(xp, x, y):
        return x[::-1, :, 1::2], xp.transpose(y, (2, 1, 0))[:, ::2, ::-1]

    found = run(lambda x, y: ops.dot(*strided(ops, x, y)), x.astype(dtype), y.astype(dtype), place=place)
    assert_array_equal(found, np.vecdot(*strided(np, x, y)).astype(dtype))


def test_row_8a_nothing_is_conjugated(place):
    x, y, seed = np.array([1j, 2]), np.array([1j, 3]), 2 + 1j
    assert run(ops.dot, x, y, place=place) == 5
    dx, dy = run(lambda x, y: opdef.gradients(ops.dot(x, y), [x, y], [seed]), x, y, place=place)
    assert_allclose(dx, seed * y.conj())
    assert_allclose(dy, seed * x.conj())


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16])
def test_row_8b_half_precision_accumulates_in_float32(place, dtype):
    assert run(ops.dot, np.array([300, 300], dtype), np.array([300, -300], dtype), place=place) == 0
    assert run(ops.dot, np.ones(4096, dtype), np.ones(4096, dtype), place=place) == 4096


def test_row_8c_an_unknown_dim_is_taken_from_the_other_side():
    with opdef.program_guard(opdef.Program()):
        assert ops.dot(opdef.data("x", [-1, 3]), opdef.data("y", [2, 3])).shape == (2,)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shapes", [((2, 1), (2, 0)), ((2, 0), (2, 3)), ((0,), (0,)), ((0, 3), (0, 3))])
def test_a_last_dim_of_zero_gives_zeros(place, shapes, symbolic):
    x, y = map(np.ones, shapes)
    assert_array_equal(run(ops.dot, x, y, place=place, symbolic=symbolic), np.zeros(x.shape[:-1]), strict=True)
    for found, operand in zip(gradient(ops.dot, x, y, place=place, symbolic=symbolic), (x, y), strict=True):
        assert_array_equal(found, np.zeros_like(operand), strict=True)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shapes", [((2, 3), (2, 1)), ((1, 3), (2, 3)), ((3,), (2, 3)), ((), ())])
def test_other_shapes_are_refused_also_when_only_the_gradient_is_fetched(shapes, symbolic):
    for compute in (run, gradient):
        with pytest.raises(opdef.InvalidArgumentError, match=r"dot: X .*shape"):
            compute(ops.dot, *map(np.ones, shapes), symbolic=symbolic)


def test_second_gradient(place, rng):
    x = random(rng, (2, 3))
    found = gradient(lambda x: opdef.gradients(ops.dot(x, x * x), [x])[0], x, place=place, symbolic=True)
    assert_allclose(found, 6 * x)


def test_mixed_dtypes_are_refused():
    with pytest.raises(opdef.InvalidArgumentError, match=r"X \('x0'\) is float32 and Y \('x1'\) is float64"):
        run(ops.dot, np.ones(2, "float32"), np.ones(2))
