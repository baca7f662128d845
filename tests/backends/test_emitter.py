"""The library that writes machine code."""

import gc
import weakref

import numpy as np
import pytest
from scipy import special

import opdef
from opdef.backends.cpu.codegen import elementary
from opdef.backends.cpu.codegen.arrays import Variable, empty
from opdef.backends.cpu.codegen.calls import subroutine
from opdef.backends.cpu.codegen.control import assign, leave_if, loop, when
from opdef.backends.cpu.codegen.entry import Compiled
from opdef.backends.cpu.codegen.forms import FORMS, form
from opdef.backends.cpu.codegen.numbers import abs2, conj, isfinite, sqrt, where
from opdef.backends.cpu.codegen.values import any_lane
from tests.backends.one_form import run_form
from tests.helpers import random


def elementwise(function, x, lanes):
    out = np.empty_like(x)

    def emit(caller):
        source, target = (caller.data(at).array([caller.stop], x.dtype, lanes=lanes) for at in range(2))
        for k in loop(caller.stop):
            target[k] = function(source[k])

    Compiled(emit, lanes)((x, out), 0, len(x) // lanes)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
def test_elementary_functions_are_within_four_ulp(rng, name, dtype):
    info = np.finfo(dtype)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, -1, info.max, info.smallest_subnormal]
    wide = rng.choice([-1, 1], 2000) * 2 ** rng.uniform(info.minexp, info.maxexp - 1, 2000)
    x = np.concatenate([special, wide, rng.uniform(-3, 3, 2000), rng.uniform(-750, 750, 2000)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    found, finite = elementwise(getattr(elementary, name), x, 4), np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], 4)


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_in_single_precision_are_within_two_ulp(name):
    every_size = np.arange(0, 0x7F800000, 2048, "uint32").view("float32")
    x = np.concatenate([every_size, -every_size, [np.inf, -np.inf, 1, 4]], dtype="float32")
    found, expected = elementwise(getattr(elementary, name), x, 4), getattr(special, name)(x.astype(float))
    np.testing.assert_array_max_ulp(found, expected.astype("float32"), 2)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))
    assert np.isnan(elementwise(getattr(elementary, name), np.full(4, np.nan, "float32"), 4)).all()


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_loop_ends_when_every_lane_is_done(lanes):
    def halvings(x):
        rest, count = Variable(x), Variable(0.0)
        for _ in loop(1000, unroll=False):
            leave_if(~any_lane(rest.value > 1))
            count.value += where(rest.value > 1, 1.0, 0.0)
            rest.value *= 0.5
        with when(any_lane(x < 0)):
            count.value = where(x < 0, -1.0, count.value)
        return count.value

    x = np.array([1, 2, 3, 1000, -5, 0.5, 64, 65])
    assert elementwise(halvings, x, lanes).tolist() == [0, 1, 2, 10, -1, 0, 6, 7]


def test_code_is_freed_with_its_last_user():
    compiled = Compiled(lambda caller: assign(caller.data(0).array([1], "float64"), 0.123))
    code = weakref.ref(compiled._code)
    del compiled
    gc.collect()
    assert code() is None


@pytest.mark.parametrize("lanes", [1, None])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_form_runs_on_a_batch_and_singles_out_entries(rng, dtype, lanes):
    class Normalized(opdef.OpMaker, type="normalized"):
        X = opdef.Input("... N", dtypes=["float32", "complex128"])
        Out = opdef.Output("... N")

    @subroutine
    def length_of(x):
        total = Variable(0, x.real.dtype)
        for k in loop(len(x)):
            total.value += abs2(x[k])
        return sqrt(total.value)

    @form(Normalized)
    def emit(ctx, x):
        length, out = length_of(x), empty(*ctx.out)
        ctx.refer(~isfinite(length))
        for k in loop(len(x)):
            out[k] = conj(x[k]) / length
        return out

    x = random(rng, (11, 5), dtype)
    x[6, 2] = np.inf
    (found,), referred, warned = run_form(opdef.ops.normalized, x, lanes=lanes)
    FORMS.popitem()
    assert np.flatnonzero(referred).tolist() == [6]
    assert not warned.any()
    good = x[~referred]
    np.testing.assert_allclose(found[~referred], good.conj() / np.linalg.norm(good, axis=1, keepdims=True), rtol=1e-6)
