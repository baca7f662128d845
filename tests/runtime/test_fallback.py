"""A portable kernel that a device's library cannot run."""

import array_api_strict
import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core.devices import get_device
from opdef.testing import check_op
from tests.helpers import build, gradient, run


@pytest.fixture
def cannot_assign(monkeypatch, strict_place):
    """As in JAX."""

    def refuse(*_):
        raise TypeError("arrays are immutable")

    monkeypatch.setattr(type(array_api_strict.asarray(0)), "__setitem__", refuse)
    return strict_place


def test_the_host_runs_it_and_the_result_is_on_the_device(cannot_assign):
    arguments = build(lambda x: [ops.pad(x, 1) * 2], np.array([1.0, 2.0]))
    executor, device = opdef.Executor(cannot_assign), get_device(cannot_assign)
    for _ in range(2):
        (padded,) = executor.run(*arguments, return_numpy=False)
        assert device.holds(padded)
        assert device.to_host(padded).tolist() == [0, 2, 4, 0]
    assert gradient(lambda x: x[1:] ** 2, np.arange(3.0), place=cannot_assign).tolist() == [0, 2, 4]
    assert check_op("pad", place=cannot_assign, quick=True, order=0).passed["kernels agree"]


def test_without_host_fallback_the_error_of_the_library_is_raised(cannot_assign):
    with opdef.flags(host_fallback=False), pytest.raises(opdef.OpdefError, match=r"pad: .*arrays are immutable"):
        run(lambda x: ops.pad(x, 1), np.ones(2), place=cannot_assign)


def test_a_users_kernel_with_every_kind_of_slot(strict_place):
    class Shifted(opdef.OpMaker, type="shifted", differentiable=False):
        Xs = opdef.Input("N", dtypes=["float64"], variadic=True)
        Shift = opdef.Input("N", dtypes=["float64"], optional=True)
        Out = opdef.Output("N")
        Total = opdef.Output("")

    @opdef.kernel(Shifted, backend="any")
    def only_on_numpy(ctx, Xs, Shift):
        assert Shift is None
        if Xs[0].min() < 0:
            raise opdef.InvalidArgumentError("it is negative")
        return sum(Xs), Xs[0].sum()

    out, total = run(lambda x: Shifted.call([x, x]), np.array([1.0, 2.0]), place=strict_place)
    assert (out.tolist(), total) == ([2, 4], 3)
    with pytest.raises(opdef.InvalidArgumentError, match="shifted: it is negative"):
        run(lambda x: Shifted.call([x]), np.array([-1.0]), place=strict_place)


def test_a_feed_with_negative_strides_reaches_the_library_without_them():
    def to_device(array):
        assert min(array.strides) >= 0
        return array_api_strict.asarray(array)

    opdef.register_device("forward_only", xp=array_api_strict, to_device=to_device, to_host=np.asarray)
    assert run(ops.square, np.arange(3.0)[::-1], place="forward_only").tolist() == [4, 1, 0]


@pytest.mark.parametrize("op", ["eigvalsh", "svdvals"])
def test_a_device_that_narrows_doubles_leaves_them_to_the_host(op):
    def to_device(array):
        return array_api_strict.asarray(array.astype("float32") if array.dtype == "float64" else array)

    opdef.register_device("single", xp=array_api_strict, to_device=to_device, to_host=np.asarray)
    x = np.array([[1 + 2.0**-40]])
    assert run(getattr(ops, op), x, place="single").tolist() == [1 + 2.0**-40]
