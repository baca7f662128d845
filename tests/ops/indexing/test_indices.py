"""Every kind of index against NumPy. OPDEF_TEST_RANDOM_INDICES sets how many random ones are tried."""

import operator
import os

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, op_types, run

SEEDS = range(int(os.environ.get("OPDEF_TEST_RANDOM_INDICES", 60)))
X = np.arange(12.0).reshape(3, 4)


def random_index(rng, shape):
    """Entries that NumPy takes for `shape`. All arrays and masks pick `count` elements, or broadcast to that."""
    count, entries, dim = rng.integers(0, 4), [], 0
    gap = rng.integers(len(shape) + 1) if rng.random() < 0.3 else None
    while dim < len(shape) and (rng.random() < 0.9 or gap is not None):
        size, kind = shape[dim], rng.choice(["int", "slice", "slice", "array", "array", "mask", "new", "bool"])
        if gap == dim:
            entries.append(...)
            dim, gap = dim + rng.integers(len(shape) - dim + 1), -1
        elif kind == "new" or (kind == "bool" and count):
            entries.append(None if kind == "new" else np.True_)
        elif kind == "mask" and np.prod(dims := shape[dim : dim + rng.integers(1, 3)]) >= count:
            entries.append((rng.permutation(np.prod(dims)) < count).reshape(dims))
            dim += len(dims)
        elif kind == "int" and size:
            entries.append(int(rng.integers(-size, size)))
            dim += 1
        elif kind == "array" and size:
            dims = [(count,), (1,), (2, 1), (2, count)][rng.integers(4)]
            entries.append(rng.integers(-size, size, dims).astype(rng.choice(["int8", "int64"])))
            dim += 1
        else:
            start, stop = (None if rng.random() < 0.4 else int(rng.integers(-6, 7)) for _ in range(2))
            entries.append(slice(start, stop, [None, None, 2, -1, -2][rng.integers(5)]))
            dim += 1
    return tuple(entries)


def with_some_computed(rng, index):
    """Arrays to feed, and a function that puts what stands for them into the index."""
    fed = []

    def maybe_fed(part):
        if part is None or part is ... or rng.random() < 0.5:
            return lambda _: part.tolist() if np.ndim(part) == 1 and part.size % 2 else part
        fed.append(np.asarray(part))
        return operator.itemgetter(len(fed) - 1)

    def entry_maker(entry):
        if not isinstance(entry, slice):
            return maybe_fed(entry)
        start, stop = maybe_fed(entry.start), maybe_fed(entry.stop)
        return lambda given: slice(start(given), stop(given), entry.step)

    makers = list(map(entry_maker, index))
    return fed, lambda given: tuple(make(given) for make in makers)


def assigned(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def added(x, index, values):
    x = x.copy()
    np.add.at(x, index, np.broadcast_to(values, x[index].shape))
    return x


def expected_results(x, index, values):
    """Each function is linear, and only moves or adds numbers. So numbering the inputs gives the gradients."""
    numbered = np.arange(x.size).reshape(x.shape)
    weights = np.sin(numbered + 1.0)
    each_value = np.broadcast_to(np.arange(values.size).reshape(values.shape), x[index].shape)
    stays = assigned(np.full(x.shape, -1), index, each_value)
    return [
        x[index],
        np.bincount(numbered[index].ravel(), 2 * x[index].ravel(), x.size).reshape(x.shape),
        assigned(x, index, values),
        np.where(stays < 0, weights, 0),
        np.bincount(stays[stays >= 0], weights[stays >= 0], values.size).reshape(values.shape),
        added(x, index, values),
        weights,
        np.bincount(each_value.ravel(), weights[index].ravel(), values.size).reshape(values.shape),
    ], weights


@pytest.mark.parametrize("seed", SEEDS)
def test_random_indices(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(rng.choice(5, rng.integers(0, 5), p=[0.04, 0.16, 0.3, 0.3, 0.2]))
    index = random_index(rng, x.shape)
    shape = [1 if rng.random() < 0.3 else size for size in x[index].shape]
    values = rng.standard_normal(shape[rng.integers(len(shape) + 1) * rng.integers(2) :])
    expected, weights = expected_results(x, index, values)
    fed, index_of = with_some_computed(rng, index)
    mode = ["static", "symbolic", "traced", "eager"][seed % 4]

    def compute(x, values, *given):
        index = index_of(given)
        changed = assigned(x, index, values) if mode in ("traced", "eager") else ops.set_at(x, index, values)
        total = ops.add_at(x, index, values)
        return [
            x[index],
            *opdef.gradients(x[index] ** 2, [x]),
            changed,
            *opdef.gradients(changed * weights, [x, values]),
            total,
            *opdef.gradients(total * weights, [x, values]),
        ]

    if mode == "eager":
        found = compute(opdef.to_tensor(x, True), opdef.to_tensor(values, True), *map(opdef.to_tensor, fed))
    elif mode == "traced":
        found = opdef.function(compute)(x, values, *fed)
    else:
        found = run(compute, x, values, *fed, symbolic=mode == "symbolic", optimize=seed % 8 < 4)
    for result, right in zip(found, expected, strict=True):
        assert result.shape == right.shape
        np.testing.assert_allclose(np.asarray(result), right, atol=1e-13)


def test_a_list_may_hold_computed_integers_and_dims():
    swapped = run(lambda x, i: ops.set_at(x, [0, i], x[[i, 0]])[[0, x.shape[0] - 1]], X, 2, symbolic=True)
    assert swapped.tolist() == X[[2, 0]].tolist()


def test_an_array_can_be_read_at_a_computed_index():
    assert run(lambda i: ops.get_at(X, (i, slice(1, 3))), [2, 0]).tolist() == [[9, 10], [1, 2]]


def test_a_variable_is_indexed_outside_its_program_guard():
    program, feed, (x, i) = build(lambda *inputs: inputs, X, [2, 0])
    found = opdef.Executor().run(program, feed, [x[i, i], ops.set_at(x, [0], 1)[:, 0], ops.bincount(i)])
    assert [result.tolist() for result in found] == [[10, 0], [1, 4, 8], [1, 0, 1]]


def test_one_value_under_a_mask_needs_no_size_from_values():
    assert "nonzero" not in op_types(lambda x: ops.set_at(x, x > 4, 0), X)
    assert np.array_equal(opdef.vmap(lambda row: assigned(row, row > 4, 0))(X), np.where(X > 4, 0, X))


def test_under_vmap_each_entry_has_its_own_indices():
    def f(x, i, v):
        y = assigned(x, (i, slice(1, None)), v)
        y[1:, 0] = x[i[0], i[1]]
        return y

    rng = np.random.default_rng(0)
    args = rng.standard_normal((5, 3, 4)), rng.integers(-3, 3, (5, 2)), rng.standard_normal((5, 3))
    assert np.array_equal(opdef.vmap(f)(*args), [f(*entry) for entry in zip(*args, strict=True)])


def test_an_overwritten_nan_reaches_no_gradient():
    def loss(x, v):
        return ops.sum(ops.sqrt(ops.set_at(x, [0, 0], v)))

    _, (dx, dv) = opdef.value_and_grad(loss, (0, 1))(np.array([np.nan, 4.0]), np.array([np.inf, 0.0]))
    assert dx.tolist() == [0, 0.25]
    assert dv.tolist() == [0, np.inf]


@pytest.mark.parametrize(("dtype", "value"), [("int32", 2.7), ("bool", 3), ("float32", 0.1), ("complex64", [1, 2.5])])
def test_values_are_cast_as_numpy_casts_them(dtype, value):
    x = np.zeros(3, dtype)
    found = run(lambda x: ops.set_at(x, [0, 2], value), x)
    assert found.dtype == x.dtype
    assert np.array_equal(found, assigned(x, [0, 2], value))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x[[0, 3]], "holds 3, which is out of range for a dim of size 3"),
        (lambda x: x[[0], [4]], "holds 4, which is out of range for a dim of size 4"),
        (lambda x: ops.set_at(x, ([1], [-5]), 0), "holds -5, which is out of range for a dim of size 4"),
        (lambda x: x[[0, 1], [0, 1, 2]], r"must broadcast, but \[2\] and \[3\] do not"),
        (lambda x: x[x[0] > 0], r"a mask of shape \[4\] does not fit shape \[3, 4\]"),
        (lambda x: x[x.T > 0], r"a mask of shape \[4, 3\] does not fit"),
        (lambda x: x[x > 0, 0], r"the index is for 3 dims"),
        (lambda x: x[..., [0], ...], "only one ..."),
        (lambda x: x[x[0]], "integers or bools, not float64"),
        (lambda x: x[: x[0, 0]], r"single integers, not float64\[\]"),
        (lambda x: x[:: ops.argmax(x)], "step cannot be computed"),
        (lambda x: ops.set_at(x, [0, 1], np.ones((3, 4))), r"must broadcast to \[2, 4\]"),
        (lambda x: ops.set_at(x, x > 8, [1, 2]), r"must broadcast to \[3\]"),
        (lambda x: ops.set_at(x, x[:, 0] > 8, [1, 2]), r"does not broadcast to \[1, 4\]"),
        (lambda x: ops.set_at(x, 0, 1j), "would drop the imaginary part"),
        (lambda x: ops.set_at(x.astype("uint8"), 0, 300), "300"),
        (lambda x: ops.add_at(x.astype("int64"), [0], 0.5), "float64 values cannot be added into int64"),
    ],
)
def test_refusals_name_the_cause_and_the_line(f, message):
    with pytest.raises(opdef.InvalidArgumentError, match=f"(?s){message}.*test_indices.py"):
        run(f, X)


@pytest.mark.parametrize("f", [lambda x, mask: x[mask], lambda x, mask: ops.set_at(x, mask, 0)])
@pytest.mark.parametrize("shape", [(4, 3), (1, 4)])
def test_a_mask_is_checked_against_symbolic_sizes_when_they_are_fed(f, shape):
    with pytest.raises(opdef.InvalidArgumentError, match=r"must have shape"):
        run(f, X, np.ones(shape, bool), symbolic=True)


def test_masks_and_computed_slices_save_validate_and_serve_every_size(tmp_path):
    def f(x, n):
        x[x > 0] *= 2
        x[:n] = x[-n:]
        return x[x != 0]

    opdef.save(opdef.function(f, shapes={"x": ["N"]}).program(np.ones(3), np.array(1)), tmp_path / "f.json")
    assert not opdef.validate(tmp_path / "f.json")
    loaded = opdef.function(opdef.load(tmp_path / "f.json"))
    for x, n in [([1.0, -2, 0, 4], 2), ([0.0], 1), ([3.0, 0, -1, 5, 7], 9)]:
        assert np.array_equal(loaded(x=np.array(x), n=np.array(n)), f(np.array(x), n))


def test_the_memory_limit_holds_for_what_a_mask_picks():
    def f(x):
        return ops.sum(ops.sort(x[x > 0][:, None] * x[x > 0]))

    x = np.zeros(2000)
    x[:10] = 1
    with opdef.flags(memory_limit=1_000_000):
        assert run(f, x) == 100
        with pytest.raises(opdef.ResourceExhaustedError, match="memory_limit"):
            run(f, x + 1)


class TestEager:
    def test_a_write_at_an_array_reaches_views_and_counts_once(self):
        x = opdef.to_tensor(X)
        row = x[1]
        x.T[[0, 2]] = -1
        assert row.numpy().tolist() == [-1, 5, -1, 7]
        assert x.inplace_version == 1

    def test_a_computed_integer_gives_a_view_and_an_array_a_copy(self):
        x = opdef.to_tensor(X)
        x[ops.argmax(x[:, 0])][0] = -1
        x[[0]][0, 0] = -2
        assert x[:, 0].numpy().tolist() == [0, 4, -1]

    def test_refused_writes_change_nothing(self):
        x = opdef.to_tensor(X, True).copy()
        with pytest.raises(opdef.InvalidArgumentError, match="view that stops gradients"):
            ops.stop_gradient(x)[[0]] = 1
        with pytest.raises(opdef.InvalidArgumentError, match="out of range"):
            x[[0, 3]] = 1
        with pytest.raises(opdef.InvalidArgumentError, match="complex128 values do not fit"):
            x[[0]] = 1j
        assert x.inplace_version == 0
