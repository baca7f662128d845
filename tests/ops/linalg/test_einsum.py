import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build, gradient, random, run
from tests.ops.linalg.derivatives import assert_derivatives
from tests.ops.linalg.references import DOUBLES, assert_near

CASES = [
    ("ij,jk->ik", (2, 3), (3, 4)),
    (" b a , a C ", (2, 3), (3, 4)),
    ("ii", (3, 3)),
    ("ij", (2, 3)),
    ("ji", (2, 3)),
    ("ij->", (2, 3)),
    ("iii->i", (3, 3, 3)),
    ("ijij->ji", (2, 3, 2, 3)),
    ("i...i", (2, 3, 4, 2)),
    ("...ij,...jk", (2, 1, 2, 3), (4, 3, 2)),
    ("i...,...->...i", (2, 3), ()),
    (",", (), ()),
    ("i,j", (2,), (3,)),
    ("i,i", (1,), (3,)),
    ("ii,i->i", (1, 1), (3,)),
    ("ij,ij->i", (2, 3), (2, 1)),
    ("ij,jk", (2, 0), (0, 3)),
    ("i,i->", (0,), (1,)),
    ("bi,ij,bj,b->b", (4, 2), (2, 3), (4, 3), (4,)),
]


def compare(rng, subscripts, arrays):
    function, reference = (lambda *xs, module=module: module.einsum(subscripts, *xs) for module in (ops, np))
    assert_near(run(function, *arrays, symbolic=True), reference(*arrays), 1e-13)
    assert_derivatives(rng, function, reference, *arrays)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
@pytest.mark.parametrize("dtype", DOUBLES)
def test_values_and_derivatives_match_numpy(rng, case, dtype):
    compare(rng, case[0], [random(rng, shape, dtype) for shape in case[1:]])


@pytest.mark.parametrize("seed", range(40))
def test_random_equations_match_numpy(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("ijkL", rng.integers(1, 4, 4), strict=True))
    terms, arrays = [], []
    for _ in range(rng.integers(1, 5)):
        letters = "".join(rng.choice(list(sizes), rng.integers(4)))
        own = {letter: size if rng.random() < 0.8 else 1 for letter, size in sizes.items()}
        batch, place = [(), (2,), (3, 1)][rng.integers(3)], rng.integers(len(letters) + 1)
        shape = [own[letter] for letter in letters]
        terms.append(letters[:place] + "..." * bool(batch) + letters[place:])
        arrays.append(random(rng, (*shape[:place], *batch, *shape[place:]), rng.choice(DOUBLES)))
    kept = [letter for letter in rng.permutation(list(sizes)) if letter in "".join(terms) and rng.random() < 0.5]
    compare(rng, ",".join(terms) + (f"->{''.join(kept)}..." if seed % 2 else ""), arrays)


def test_symbolic_shapes_are_inferred():
    with opdef.program_guard(opdef.Program()):
        x, y = opdef.data("x", ["B", "M", "K"], "float32"), opdef.data("y", ["K", 5], "float32")
        assert ops.einsum("...mk,kn->n...m", x, y, optimize=True).shape == (5, *x.shape[:2])


@pytest.mark.parametrize("dtypes", [("bool", "bool"), ("int8", "int8"), ("uint8", "int8"), ("int32", "float32")])
def test_dtypes_promote_and_wrap_as_in_numpy(rng, dtypes):
    x, y = (
        rng.integers(100, size=(3, 3)).astype(dtype) * np.eye(3, k=k, dtype=dtype) for k, dtype in enumerate(dtypes)
    )
    for subscripts in ("ij,jk", "ij,kl->ik"):
        found = run(lambda x, y, subscripts=subscripts: ops.einsum(subscripts, x, y), x, y)
        np.testing.assert_array_equal(found, np.einsum(subscripts, x, y), strict=True)


def test_half_precision_accumulates_in_float32():
    x, y = np.float16([300, 300]), np.float16([300, -300])
    np.testing.assert_array_equal(run(lambda x, y: ops.einsum("i,i,i", x, x, y), x, y), np.float16(0), strict=True)


def test_a_chain_is_multiplied_from_its_thin_end():
    arrays = np.ones((500, 2)), np.ones((2, 500)), np.ones(500)
    program, feed, out = build(lambda *xs: ops.einsum("ij,jk,k", *xs), *arrays, symbolic=True)
    assert "500, 500" not in opdef.Executor().explain(program, feed, [out])
    np.testing.assert_array_equal(opdef.Executor().run(program, feed, [out])[0], np.full(500, 1000))


def test_nan_off_the_diagonal_is_not_read_and_infinity_stays_on_it():
    x = np.array([[1, np.nan], [np.nan, 2]])
    assert run(lambda x: ops.einsum("ii", x), x) == 3
    np.testing.assert_array_equal(gradient(lambda x: np.inf * ops.einsum("ii", x), x), np.diag([np.inf] * 2))


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij", "describes 1 operand"),
        ("i1,jk", "not letters"),
        ("i..,jk", "not letters"),
        ("ij,jk->i->k", "not letters"),
        ("ij,jk->ii", "the output repeats it"),
        ("ij,jk->z", "alone"),
        ("i,jk", r"operand 0 has shape \[2, 3\], which does not fit 'i'"),
        ("ii,jk", "must be equal"),
        ("ij,ik", "index 'i' is 2, then 3"),
        ("...,...", "a dim of '...' is 2, then 3"),
        ("...j,jk->k", "needs '...'"),
        (np.ones(2), "first argument"),
    ],
)
def test_bad_subscripts_are_refused(subscripts, message):
    with pytest.raises(opdef.InvalidArgumentError, match=f"^einsum: .*{message}"):
        build(lambda x, y: ops.einsum(subscripts, x, y), np.ones((2, 3)), np.ones((3, 4)))
