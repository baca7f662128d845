"""The kernel registry: the key is (op, backend, layout, dtype), and the most specific one wins."""

import itertools

import numpy as np
import pytest

import opdef
from tests.helpers import build, run


@pytest.fixture
def which():
    class Which(opdef.OpMaker, type="which", differentiable=False):
        X = opdef.Input("N", dtypes=["float32", "float64", "int32"])
        Out = opdef.Output("N")

    return Which


def register(op, number, **key):
    """A kernel that fills its result with `number`."""

    def compute(ctx, X):
        return ctx.xp.full_like(X, number)

    compute.__name__ = compute.__qualname__ = f"kernel_{number}"
    opdef.kernel(op, **key)(compute)


def chosen(op, dtype="float64", size=1, **options):
    return run(op.call, np.zeros(size, dtype), **options)[0]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_backend_and_dtype_in_any_order_of_registering(which, order, strict_place):
    keys = [{"backend": "any"}, {"dtypes": opdef.FLOATING}, {"dtypes": ["float32"]}]
    for number in order:
        register(which, number, **keys[number])
    assert [chosen(which, dtype) for dtype in ("int32", "float64", "float32")] == [0, 1, 2]
    assert [which.call(np.zeros(1, dtype)).item() for dtype in ("int32", "float64", "float32")] == [0, 1, 2]
    assert chosen(which, "float32", place=strict_place) == 0
    register(which, 3, backend=strict_place)
    assert (chosen(which, "float32", place=strict_place), chosen(which, "float32")) == (3, 2)


def test_a_strided_kernel_wins_unless_the_flag_is_off(which):
    register(which, 1, layout="strided")
    register(which, 0)
    assert chosen(which) == 1
    with opdef.flags(use_stride_kernel=False):
        assert chosen(which) == 0


def test_a_tuned_kernel_runs_where_it_asks_to_and_never_in_the_oracle(which):
    register(which, 0)
    register(which, 1, when=lambda X: X.size > 2)
    assert [chosen(which, size=2), chosen(which, size=3), chosen(which, size=3, optimize=False)] == [0, 1, 0]


def test_a_kernel_overrides_the_composite_where_it_fits(which):
    opdef.composite(which)(lambda X: X + 7)
    register(which, 1, dtypes=["float32"])
    assert [chosen(which, "float32"), chosen(which, "float64")] == [1, 7]


def test_two_kernels_that_fit_a_call_equally_are_refused(which):
    register(which, 0, dtypes=["float32", "float64"])
    with pytest.raises(opdef.InvalidArgumentError, match=r"\(cpu, any, float32, float64\) is already defined"):
        register(which, 1, dtypes=["float64", "int32"])
    register(which, 1, dtypes=["float64", "int32"], replace=True)
    assert [chosen(which, dtype) for dtype in ("float32", "float64", "int32")] == [0, 1, 1]


def test_an_op_says_which_slot_picks_the_dtype():
    class Pick(opdef.OpMaker, type="pick", kernel_dtype="Y", differentiable=False):
        X = opdef.Input("N", dtypes=["int32"])
        Y = opdef.Input("N", dtypes=opdef.FLOATING)
        Out = opdef.Output("N")

    opdef.kernel(Pick, dtypes=["float32"])(lambda ctx, X, Y: X + 32)
    opdef.kernel(Pick, dtypes=["float64"])(lambda ctx, X, Y: X + 64)
    assert [run(Pick.call, np.zeros(1, "int32"), np.zeros(1, dtype))[0] for dtype in opdef.FLOATING] == [32, 64]


@pytest.mark.parametrize("call", [chosen, lambda op: op.call(np.zeros(1))])
def test_a_missing_kernel_lists_those_that_exist(which, call):
    with pytest.raises(opdef.UnimplementedError, match=r"add one with @opdef\.kernel"):
        call(which)
    register(which, 0, dtypes=["float32", "int32"])
    register(which, 1, backend="gpu", layout="strided")
    with pytest.raises(opdef.UnimplementedError) as caught:
        call(which)
    assert str(caught.value).splitlines()[:3] == [
        "which: there is no kernel for backend cpu, layout any, dtype float64; "
        "these exist, as (backend, layout, dtypes):",
        "    (cpu, any, float32, int32)",
        "    (gpu, strided, float32, float64, int32)",
    ]


@pytest.mark.parametrize("call", [chosen, lambda op: op.call(np.zeros(1))])
def test_a_composite_that_calls_itself_is_refused(which, call):
    opdef.composite(which)(lambda X: which.call(X))
    with pytest.raises(opdef.PreconditionNotMetError, match=r"which: .*without end"):
        call(which)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_from_a_kernel_does_not_turn_products_into_matrix_products():
    class AsMatrix(opdef.OpMaker, type="as_matrix"):
        X = opdef.Input("N N", dtypes=["float64"])
        Out = opdef.Output("N N")

    opdef.kernel(AsMatrix)(lambda ctx, X: np.matrix(X))
    executor, call = opdef.Executor(), build(lambda x: AsMatrix.call(x) * AsMatrix.call(x + 1), np.ones((2, 2)))
    for found in (*executor.run(*call), *executor.run(*call), (AsMatrix.call(np.ones((2, 2))) ** 2 * 2).numpy()):
        assert (type(found), found.tolist()) == (np.ndarray, [[2, 2], [2, 2]])
