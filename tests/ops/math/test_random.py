"""The random ops: published vectors, JAX's draws, and the distributions."""

import numpy as np
import pytest
from scipy import stats

import opdef
from opdef import ops
from opdef.ops.math.random import Threefry
from tests.helpers import gradient, run

KEY = np.uint32([0, 2024])


def test_the_cipher_gives_the_known_answers_of_random123():
    keys = np.uint32([[0, 0], [0xFFFFFFFF, 0xFFFFFFFF], [0x13198A2E, 0x03707344]])
    high, low = run(Threefry.call, keys, np.int64([0, -1, 0x243F6A8885A308D3]))
    assert (list(high), list(low)) == ([0x6B200159, 0x1CB996FC, 0xC4923A9C], [0x99BA4EFE, 0xBB002BE7, 0x483DF7A0])


def test_keys_and_uniform_draws_are_those_of_jax():
    key = ops.random_key(2024)
    assert key.numpy().tolist() == KEY.tolist()
    assert ops.random_split(key).numpy().tolist() == [[1982900149, 1742385569], [3049174127, 2820703232]]
    assert ops.random_uniform(key, [2]).numpy().tolist() == [0.4616799180874789, 0.7099411747550466]
    assert ops.random_uniform(key, [2], "float32").numpy().tolist() == [0.06997811794281006, 0.11569499969482422]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("draw", "law"), [(ops.random_uniform, "uniform"), (ops.random_normal, "norm")])
def test_floats_have_their_distribution(draw, law, dtype):
    draws = run(lambda key: draw(ops.random_split(key), [20_000], dtype), KEY)
    assert draws.dtype == dtype
    assert stats.kstest(draws.ravel(), law).pvalue > 0.01
    assert abs(np.corrcoef(draws)[0, 1]) < 0.03


@pytest.mark.parametrize(("low", "high"), [(-3, 3), (0, 3 * 2**31), (-(2**63), 2**62)])
def test_integers_fill_their_range_evenly(low, high):
    draws = run(lambda key: ops.random_integers(key, [6000], low, high), KEY).tolist()
    assert low <= min(draws) <= max(draws) < high
    for bins in ([(draw - low) * 6 // (high - low) for draw in draws], [draw % 6 for draw in draws]):
        assert stats.chisquare(np.bincount(bins, minlength=6)).pvalue > 0.001


def test_draws_do_not_depend_on_how_the_work_is_cut(small_pieces, strict_place):
    keys = ops.random_split(KEY, 40).numpy()
    one_by_one = [ops.random_normal(key, [3, 5]).numpy() for key in keys[::13]]
    for place in ("cpu", strict_place):
        together = run(lambda keys: ops.random_normal(keys, [3, 5]), keys, symbolic=True, place=place)
        np.testing.assert_array_equal(together[::13], one_by_one)


@pytest.mark.parametrize("rate", [0, 0.25, 1])
def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(rate):
    x = np.full(10_000, 3.0)
    dropped = run(lambda x: ops.dropout(x, KEY, rate), x, symbolic=True)
    assert np.mean(dropped == 0) == pytest.approx(rate, abs=0.015)
    np.testing.assert_allclose(dropped[dropped != 0] * (1 - rate), 3)
    np.testing.assert_allclose(gradient(lambda x: ops.dropout(x, KEY, rate), x), dropped / 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.random_key(1.5), "seed must be an integer"),
        (lambda: ops.random_key(2**64), "at most 64 bits"),
        (lambda: ops.random_uniform(KEY, [2], "int32"), "must be floating"),
        (lambda: ops.random_normal(KEY, [-1]), "negative"),
        (lambda: ops.random_integers(KEY, [2], 3, 3), "above low"),
        (lambda: ops.dropout(np.ones(2), KEY, 1.5), "rate"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(opdef.InvalidArgumentError, match=message):
        call()
