"""In-place writes in traced functions: the same function on NumPy arrays is the reference."""

import os

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import finite_difference, op_types

SEEDS = range(int(os.environ.get("OPDEF_TEST_RANDOM_INDICES", 40)))
A = np.random.default_rng(0).standard_normal((4, 4))


def aliases(a):
    b = a
    b += 1
    a[0] = 0
    return a * b


def views_in_both_directions(a):
    row, corner = a[1], a.T[:2, :2]
    row *= 2
    a[0][1] = corner[0, 1]
    corner[1] -= a[2, 2:]
    for line in a[2:]:
        line /= row + 5
    return a + row


def swaps(a):
    a[0, 0], a[1, 2] = a[1, 2], a[0, 0]
    a[[0, 3]] = a[[3, 0]]
    a[1], a[2] = a[2], a[1]
    return a


def scalars_are_not_views(a):
    first = total = a[0, 0]
    total += a[1, 1]
    a[0, 0] = 7
    a[1, 1, ...] *= total
    return a * first


def copies_are_apart(a):
    parts = [a.copy(), a.astype(a.dtype), +a, a[[0, 1, 2, 3]], a[True][0]]
    for number, part in enumerate(parts):
        part[number % 4] = number
    return a + sum(part**2 for part in parts)


def overlapping(a):
    a[1:] += a[:-1]
    a += a.T
    a[:, ::-1] = a
    a @= a
    return a


def masks(a):
    a[a > 0] **= 2
    a[a < -1] = 0.5
    a[[0, 0, 1]] += a[3]
    return a


def elimination_with_pivots(a):
    argmax = ops.argmax if isinstance(a, opdef.Operand) else np.argmax
    for k in range(3):
        pivot = k + argmax(abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[pivot][k] *= 1.5
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]
        a[:pivot][:, 0] += 1
    return a


@pytest.mark.parametrize(
    "f",
    [
        aliases,
        views_in_both_directions,
        swaps,
        scalars_are_not_views,
        copies_are_apart,
        overlapping,
        masks,
        elimination_with_pivots,
    ],
)
def test_values_and_gradients_are_numpys_and_the_argument_is_unchanged(f):
    given = A.copy()
    np.testing.assert_allclose(opdef.function(f)(given), f(A.copy()), rtol=1e-13)
    _, gradient = opdef.value_and_grad(lambda a: ops.sum(f(a) * A))(given)
    np.testing.assert_allclose(gradient, finite_difference(lambda a: np.sum(f(a) * A), A), rtol=1e-6, atol=1e-7)
    tensor = opdef.to_tensor(given)
    np.testing.assert_allclose(opdef.function(f)(tensor), f(A.copy()), rtol=1e-13)
    assert np.array_equal(given, A)
    assert np.array_equal(tensor, A)


def random_writes(seed, a):
    rng, held = np.random.default_rng(seed), [a, a * 2]

    def window(x):
        spans = [slice(None), slice(None, None, -1), slice(1, None), slice(None, -1), 0]
        return (*(spans[rng.integers(5 if size > 1 else 2)] for size in x.shape), ...)

    for _ in range(14):
        x, y = (held[at] for at in rng.integers(len(held), size=2))
        if not x.ndim:
            continue
        number = y[(0,) * y.ndim]
        match rng.integers(7):
            case 0:
                held.append(x[window(x)])
            case 1:
                held.append(x.T)
            case 2:
                held.append(x.copy())
            case 3:
                x[window(x)] = number + 1
            case 4:
                x[window(x)] -= number
            case 5:
                x += y if y.shape == x.shape else number
            case 6:
                x[rng.integers(len(x), size=2)] += number
    return held


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes_through_views(seed):
    for found, expected in zip(opdef.function(random_writes)(seed, A), random_writes(seed, A.copy()), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12)


def test_a_long_chain_of_views():
    def f(x):
        view = x
        for _ in range(1200):
            view = view[::-1]
        x[0] = 5
        return view

    assert opdef.function(f)(np.zeros(2)).tolist() == [5, 0]


def test_an_augmented_assignment_writes_once_and_copies_leave_no_op():
    def f(x):
        x = x.copy()
        x[1:] += 1
        return x

    assert op_types(opdef.function(f), A) == ["slice", "add", "set_slice"]


def test_results_are_never_the_callers_arrays():
    for result in opdef.function(lambda a: (a.copy(), +a, a[:2].copy()))(A):
        assert not np.shares_memory(result, A)


def test_the_dtype_stays():
    def f(x, y):
        x += y
        return x

    assert opdef.function(f)(A.astype("float32"), A).dtype == np.float32
    with pytest.raises(opdef.InvalidArgumentError, match=r"^\+=: the result is float64\[4, 4\], so it cannot replace"):
        opdef.function(f)(A.astype("int64"), A)
    with pytest.raises(opdef.InvalidArgumentError, match=r"cannot replace 'x', float64\[4\]; write x = x \+ y"):
        opdef.function(f)(A[0], A)


class TestWhereAViewIsUnclear:
    def test_the_written_one_is_right(self):
        def f(a):
            flat = ops.reshape(a, [-1])
            flat[::5] = 0
            return flat

        assert np.array_equal(opdef.function(f)(A), (A - np.diag(np.diag(A))).ravel())

    @pytest.mark.parametrize("written", [0, 1])
    @pytest.mark.parametrize("use", [lambda x: x, lambda x: x + 1, lambda x: x[0]])
    def test_the_other_is_refused_with_the_line_of_the_write(self, written, use):
        def f(a):
            pair = a[1:], ops.reshape(a, [-1])
            pair[written][0] = 0
            return use(pair[1 - written])

        with pytest.raises(RuntimeError, match=r"(?s)may share its memory.*written at .*pair\[written\]\[0\] = 0"):
            opdef.function(f)(A)


class TestAcrossFunctions:
    def test_a_loop_writes_into_its_carry(self):
        def step(counts, position):
            counts[position] += 1
            return counts, None

        assert opdef.scan(step, np.zeros(3), np.array([2, 0, 2]))[0].tolist() == [1, 0, 2]

    def test_a_branch_writes_into_its_own_operand(self):
        def f(a, flag):
            return opdef.cond(flag, aliases, lambda a: a, a) + a

        assert np.allclose(opdef.function(f)(A, np.True_), aliases(A.copy()) + A)
        assert np.allclose(opdef.function(f)(A, np.False_), 2 * A)

    def test_an_inner_function_leaves_its_argument_and_returns_values_of_their_own(self):
        def f(a):
            opdef.function(aliases)(a)
            same, part = opdef.function(lambda a: (a.copy(), a[0].copy()))(a)
            first, second = opdef.value_and_grad(lambda x, y: ops.sum((x + y) ** 2), (0, 1))(a, a)[1]
            for result in (same, part, first):
                result[0] = 0
            return a + second

        assert np.allclose(opdef.function(f)(A), 5 * A)

    @pytest.mark.parametrize("part", [lambda a: a, lambda a: a[0]])
    def test_what_a_function_closes_over_cannot_be_written_to(self, part):
        def f(a):
            def body(x):
                outer = part(a)
                outer += x

            opdef.vmap(body)(a)

        with pytest.raises(opdef.PreconditionNotMetError, match="'a' comes from outside the function"):
            opdef.function(f)(A)

    def test_a_body_sees_a_view_as_it_is_now(self):
        def f(a):
            row = a[0]
            a[...] = 2
            return opdef.vmap(lambda x: x * row)(a)

        assert np.array_equal(opdef.function(f)(A), np.full((4, 4), 4))

    def test_a_matrix_function_may_write_into_its_eigenvalues(self):
        def squared(w):
            w *= w
            return w

        _, gradient = opdef.value_and_grad(lambda a: ops.trace(ops.funmh(a, squared)))(np.eye(2))
        assert np.allclose(gradient, 2 * np.eye(2))


def test_a_gradient_by_a_tensor_that_changed_meanwhile_is_refused():
    def f(a, reads_before):
        before = a * a
        a *= 2
        return opdef.gradients(before + a if reads_before else a * a, [a])[0]

    assert np.allclose(opdef.function(f)(A, False), 4 * A)
    with pytest.raises(opdef.PreconditionNotMetError, match="use 'a' as it was before a write"):
        opdef.function(f)(A, True)


def test_in_a_composite_an_augmented_assignment_still_binds_the_name_anew():
    class Grown(opdef.OpMaker, type="grown"):
        X = opdef.Input("...", dtypes=["float64"])
        Out = opdef.Output("...")

    @opdef.composite(Grown)
    def grown(X):
        y = X
        y += 1
        return y * X

    assert np.allclose(opdef.function(ops.grown)(A), (A + 1) * A)
    assert np.allclose(opdef.value_and_grad(lambda a: ops.sum(ops.grown(a)))(A)[1], 2 * A + 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda a, v: np.add.at(a, ([0, 0, 2], [1, 1, 3]), v[:3]),
        lambda a, v: np.add.at(a, [3, 3], v),
        lambda a, v: np.subtract.at(a, (slice(None), [1, 1]), 2.5),
        lambda a, v: np.copyto(a, v),
        lambda a, v: np.copyto(a, v, where=A > 0),
        lambda a, v: np.fill_diagonal(a, 7),
        lambda a, v: np.fill_diagonal(a[1:], v[:2]),
        lambda a, v: np.put(a, [0, 5, -1], v[:2]),
        lambda a, v: np.putmask(a, a > 0, v[:3]),
        lambda a, v: np.put_along_axis(a, np.argmax(a, 1)[:, None], v[:, None], 1),
        lambda a, v: np.put_along_axis(a, np.array([3, 9]), v[:2], None),
    ],
)
def test_numpy_functions_that_write(write):
    def written(a, v):
        a = a * 1
        write(a, v)
        return a

    def loss(a):
        return np.sum(np.sin(written(a, a[0] ** 2)) * A.T)

    np.testing.assert_allclose(opdef.function(written)(A, A[0] ** 2), written(A, A[0] ** 2))
    np.testing.assert_allclose(opdef.value_and_grad(loss)(A)[1], finite_difference(loss, A), atol=1e-7)
