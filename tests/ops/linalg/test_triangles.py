import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, random, run
from tests.ops.linalg.derivatives import assert_derivatives


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize("k", [-(10**30), -2, 0, 1, 7])
def test_triangles_match_numpy(rng, name, k):
    x = random(rng, (2, 3, 4), "complex128")
    function, reference = (lambda x: getattr(ops, name)(x, k)), (lambda x: getattr(np, name)(x, max(k, -9)))
    np.testing.assert_array_equal(run(function, x, symbolic=True), reference(x))
    assert_derivatives(rng, function, reference, x)


def test_the_dropped_triangle_is_not_read():
    np.testing.assert_array_equal(run(ops.tril, [[1, np.nan], [2, 3]]), [[1, 0], [2, 3]])


@pytest.mark.parametrize("arguments", [(3,), (2, 4, 1), (4, 2, -1, "int8"), (0,), (2, None, 5, bool), (2, 2, 0, "c8")])
def test_eye_matches_numpy(arguments):
    np.testing.assert_array_equal(run(lambda: ops.eye(*arguments)), np.eye(*arguments), strict=True)


def test_eye_takes_symbolic_sizes():
    found = run(lambda x: ops.eye(x.shape[0], 2 * x.shape[1], k=1), np.zeros((3, 2)), symbolic=True)
    np.testing.assert_array_equal(found, np.eye(3, 4, 1))


def test_eye_refuses_a_negative_size():
    with pytest.raises(opdef.InvalidArgumentError, match="eye: attr M is a size"):
        build(lambda: ops.eye(2, -1))


@pytest.mark.parametrize("offset", [-2, 0, 1])
@pytest.mark.parametrize("dims", [(-2, -1), (2, 0), (0, 1)])
@pytest.mark.parametrize("length", [0, 3])
def test_diag_embed_matches_numpy_diag(rng, offset, dims, length):
    def function(x):
        return ops.diag_embed(x, offset, *dims)

    def reference(x):
        return np.moveaxis(np.stack([np.diag(row, offset) for row in x]), (1, 2), dims)

    x = random(rng, (2, length))
    np.testing.assert_array_equal(run(function, x, symbolic=True), reference(x), strict=True)
    assert_derivatives(rng, function, reference, x)


@pytest.mark.parametrize("arguments", [(), (1,), (-1, -2, -1), (0, 2, 0), (9,)])
def test_trace_matches_numpy(rng, arguments):
    function, reference = (lambda x: ops.trace(x, *arguments)), (lambda x: np.trace(x, *arguments))
    whole = rng.integers(100, 127, (2, 3, 4)).astype("int8")
    np.testing.assert_array_equal(run(function, whole, symbolic=True), reference(whole), strict=True)
    assert_derivatives(rng, function, reference, random(rng, (2, 3, 4), "complex128"))


def test_trace_of_half_precision_accumulates_in_float32():
    assert run(ops.trace, np.diag([60000, 60000, -60000]).astype("float16")) == 60000


@pytest.mark.parametrize(("shape", "k"), [((3,), 0), ((2,), -1), ((3, 4), 1)])
def test_diag_matches_numpy(rng, shape, k):
    assert_derivatives(rng, lambda x: ops.diag(x, k), lambda x: np.diag(x, k), random(rng, shape))


def test_diag_refuses_a_batch():
    with pytest.raises(opdef.InvalidArgumentError, match=r"diag: .* 3 dims; ops\.diag_embed"):
        ops.diag(np.ones((2, 2, 2)))
