import numpy as np
import pytest
import scipy.linalg

import opdef
from opdef import ops
from tests.backends.lanes import (
    COUNT,
    DTYPES,
    assert_as_reference,
    assert_close,
    extreme_scales,
    in_turn,
    tolerance,
    tuned,
    whatever_the_basis,
    with_hard_cases,
)
from tests.helpers import random

SHAPES = [(1, 1), (3, 3), (4, 2), (2, 5), (3, 1), (7, 7)]


def reduced(x):
    return ops.svd(x, full_matrices=False)


def well_separated(rng, shape, dtype):
    u, s, vh = np.linalg.svd(random(rng, (COUNT, *shape), dtype), full_matrices=False)
    return (u * np.arange(s.shape[-1], 0, -1) @ vh).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_decomposes(rng, dtype, shape):
    x = random(rng, (COUNT, *shape), dtype)
    u, s, vh = tuned("svd", reduced, x)
    assert_close(s, np.linalg.svdvals(x))
    assert_close(tuned("svdvals", ops.svdvals, x), s)
    assert_close(u * s[:, None] @ vh, x)
    for gram in u.mT.conj() @ u, vh @ vh.mT.conj():
        assert_close(gram, np.broadcast_to(np.eye(min(shape), dtype=dtype), gram.shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES[1:4])
def test_hard_cases_come_out_as_from_the_reference(rng, dtype, shape):
    x = with_hard_cases(well_separated(rng, shape, dtype))
    assert_as_reference("svd", lambda a: whatever_the_basis((usv := reduced(a))[1], usv[0], usv[2]), x)
    assert_as_reference("svdvals", ops.svdvals, x)


def gradient_of(loss):
    return lambda x, *rest: opdef.gradients(loss(*reduced(x), *rest), [x])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradient_through_all_factors_is_that_of_the_matrix(rng, dtype, shape):
    x, c = well_separated(rng, shape, dtype), random(rng, (COUNT, *shape), dtype)
    rebuilt = gradient_of(lambda u, s, vh, c: ((u * s[:, None]) @ vh * c.conj()).real)
    assert_close(tuned("check_singular_gradient", rebuilt, x, c)[0], c)
    unitary = np.stack([scipy.linalg.polar(matrix)[0] for matrix in x])
    assert_close(tuned("check_singular_gradient", gradient_of(lambda u, s, vh: s), x)[0], unitary)


@pytest.mark.parametrize(
    ("dtype", "shape", "diagonal"), in_turn(DTYPES, SHAPES[1:4], [[3, 2, 1], [2, 2, 1], [2, 0, 0]])
)
def test_the_gradient_at_hard_points_is_the_reference_one(rng, dtype, shape, diagonal, request):
    if dtype == "float64":
        request.getfixturevalue("searching")
    x, c = well_separated(rng, shape, dtype), random(rng, shape, dtype)
    x[:4] *= extreme_scales(dtype)
    x[18, 0, 0], x[21] = np.nan, np.eye(*shape) * np.resize(diagonal, shape[1])
    for loss in lambda u, s, vh: (u @ vh * c).real, lambda u, s, vh: s[:, : 1 + (diagonal[0] == diagonal[1])]:
        assert_as_reference("check_singular_gradient", gradient_of(loss), x, rtol=2 * tolerance(dtype))
    # At a tie this one has no gradient, and what is given beside the warning depends on the basis.
    others = np.arange(COUNT)[:, None, None] != 21
    assert_as_reference("check_singular_gradient", lambda a: [gradient_of(lambda u, s, vh: s[:, 0])(a)[0] * others], x)


def test_a_loss_on_the_phase(rng):
    x, c = random(rng, (COUNT, 3, 3), "complex128"), np.zeros((COUNT, 3, 3))
    c[21] = 1
    assert_as_reference("check_singular_gradient", gradient_of(lambda u, s, vh, c: u.imag * c), x, c)
