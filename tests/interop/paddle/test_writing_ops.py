"""Native calls whose legacy form is more than a change of names."""

import contextlib

import numpy as np
import pytest

import opdef
from opdef import ops
from tests.helpers import build
from tests.interop.paddle.calls import floats, ints
from tests.interop.paddle.legacy import assert_agree

x, y = (floats(2, 3, 4, seed=seed, dtype="float64") for seed in (0, 1))
square, images, filters = x[..., :3], floats(2, 4, 5, 6), floats(4, 2, 3, 2)
z, halves = square + 1j * y[..., :3], np.arange(-5, 6) / 2
PAD_MODES = ("edge", "reflect", "symmetric", "wrap")


def gradient_of(function):
    return lambda *inputs: opdef.gradients(function(*inputs), inputs)


def rebuilt(x):
    u, s, vh = ops.svd(x, full_matrices=False)
    return (u * s[..., None, :] ** 2) @ vh


def weighted_projectors(vectors):
    return (vectors * vectors.conj()).real * np.arange(3.0)[:, None] * np.arange(3.0)


def vectors_times_values(x):
    w, v = ops.eig(x)
    return ops.real((v * w[..., None, :]) @ v.mH)


CALLS = {
    "dot of batches": (ops.dot, x, y),
    "dot of complex rows": (ops.dot, z[0], z[1]),
    "dot gradient": (gradient_of(ops.dot), x, y),
    "broadcasting gradient": (gradient_of(ops.multiply), x, y[0, :, :1]),
    "parts gradient": (gradient_of(lambda z: ops.real(z) * ops.imag(z)), z),
    "diagonal in negative dims": (lambda x, y: ops.fill_diagonal_tensor(x, y, -1, -1, 0), x, y[0, :, :2]),
    "diagonal gradient": (gradient_of(lambda x, y: ops.fill_diagonal_tensor(x, y, 0, 1, 2) ** 2), x, y[..., 0]),
    "eigh": (lambda z: weighted_projectors(ops.eigh(z, "U").eigenvectors), z),
    "eigh gradient": (gradient_of(lambda x: weighted_projectors(ops.eigh(x).eigenvectors)), square),
    "complex eigh gradient": (gradient_of(lambda z: weighted_projectors(ops.eigh(z, "U").eigenvectors)), z),
    "eigh gradient at a tie": (gradient_of(lambda x: ops.eigh(x).eigenvalues ** 2), np.diag([1.0, 1, 2])),
    "eig": (vectors_times_values, square),
    "eig gradient": (gradient_of(vectors_times_values), square),
    "eigvals gradient": (gradient_of(lambda x: ops.eigvals(x).real ** 3), floats(200, 3, 3, dtype="float64")),
    "svd": (rebuilt, x),
    "svd gradient": (gradient_of(rebuilt), x),
    "pinv of low rank": (ops.pinv, x[0, :, :1] * y[0, :1]),
    "lstsq": (lambda x, y: list(ops.lstsq(x.mT, y)), x, y[0, 0]),
    "norms": (lambda x: [ops.norm(x, order, (0, 2)) for order in (None, 1, 2, "nuc")], x),
    "solve for a vector": (ops.solve, square, y[0, 0, :3]),
    "solve for square sides": (ops.solve, floats(3, 3, 3, dtype="float64"), square[0]),
    "transposed triangle": (lambda x, y: ops.solve_triangular(x, y, "T", lower=True), square, y[0]),
    "einsum": (lambda x, y: ops.einsum("...j,k...j->...k", x[0], y), x, y),
    "promotion": (lambda x, i: [x * i + 0.1, i / 2, i // -2, x // 0.3], x.astype("float32"), ints(7, -7, 2, 3)),
    "exact equality": (lambda x: [x * 1e-9 == 0, x * 1e-9 != 0, ops.complex(x, x * 1e-9) == x], halves),
    "round to even": (ops.round, halves),
    "no broadcasting": (lambda x, y: [ops.where(y > 0, x, 1), ops.arctan2(x, y), ops.nextafter(y, x)], x, y[0, 0]),
    "clip": (lambda x: [ops.clip(x, 0.1, None), ops.clip(x, 1, -1)], x),
    "softplus": (lambda x: [ops.softplus(x * 30), ops.logaddexp(x * 400, 0)], halves),
    "slices": (lambda x: [x[-1, None, ::-1, 1::2], x[..., 2:-9:-1], x[:, 1 : x.shape[1] - 1]], x),
    "slice gradient": (gradient_of(lambda x: x[1:, ::-2, -1] ** 2), x),
    "negative positions": (
        lambda x, i: [ops.take(x, i, 1), ops.take(x, i), ops.scatter_add(x, i, 1.5, 2)],
        x,
        ints(-1, 0),
    ),
    "take along": (lambda x, i: ops.take_along_axis(x, i, 2), x, ints(-1, 0)[None, None]),
    "sizes": (lambda x: [ops.reshape(x, (x.shape[2], x.shape[1] * x.shape[0])), x / x.shape[1]], x),
    "ranges": (lambda x: [ops.arange(1, 2 * x.shape[2], 3), ops.eye(x.shape[1], k=1) + x[0, 0, 0]], x),
    "empty": (lambda x: [x[:, 2:2], x + 1], x),
    "exact padding": (lambda x: ops.pad(x, 1, constant_values=0.1), x),
    "padding by a size": (lambda x: [ops.pad(x, (x.shape[1] - 3, x.shape[2]), constant_values=0.1)], x),
    "repeating padding": (lambda x: [ops.pad(x[:1], (1, x.shape[2] + 3), mode) for mode in PAD_MODES], x),
    "reductions": (lambda x: [ops.sum(x > 0), ops.argmax(x), ops.cumsum(x), ops.sort(x, None), ops.mean(x, ())], x),
    "softmax over two dims": (lambda x: [ops.softmax(x, (2, 0)), ops.log_softmax(x, None)], x),
    "very low scores": (lambda x: ops.log_softmax(x * 100), x),
    "floor of a division by zero": (lambda x: (x + 9) // x, halves),
    "trunc of a large integer": (ops.trunc, ints(2**53 + 1)),
    "prelu": (lambda x, y: [ops.prelu(x, y), ops.prelu(x, 0.1)], x, y[0]),
    "large epsilon": (
        lambda x: [ops.layer_norm(x, epsilon=0.1), ops.batch_norm(x, *abs(y[0, :2]), *y[1, :2], axis=2)],
        x,
    ),
    "dilated same": (lambda x: ops.conv2d(x, filters, filters[:, 0, 0, 0], 1, "same", 2, 2), images),
    "conv gradient": (gradient_of(lambda x: ops.conv2d(x, filters, padding=1, groups=2) ** 2), images),
    "pool of one image": (lambda x: ops.max_pool2d(x, 3, 2, "same"), images[0, 0]),
    "counted uneven padding": (lambda x: ops.avg_pool2d(x, 3, 2, (0, 2, 1, 0), count_padding=True), images),
    "resize to a symbolic size": (lambda x: ops.resize2d(x, (x.shape[3], 2 * x.shape[2])), images),
    "resize to one cell": (
        lambda x: [ops.resize2d(x, (1, 4)), ops.resize2d(x, (x.shape[2] - 4, x.shape[3] - 4))],
        images,
    ),
    "shrink to one cell": (lambda x: [ops.resize2d(x, scale=(0.25, 0.5)), ops.resize2d(x, scale=(2, 0.2))], images),
    "nearest by centers": (lambda x: ops.resize2d(x, (x.shape[3], 4), mode="nearest"), images),
    "a factor that changes no size": (lambda x: ops.resize2d(x, scale=1.1), images),
    "factors that float32 rounds": (lambda x: ops.resize2d(x, scale=(2.1, 1 / 3), align="origins"), floats(30, 6)),
    "resize gradient": (gradient_of(lambda x: ops.resize2d(x, (1, 8)) ** 2), images),
    "scaling gradient": (gradient_of(lambda x: ops.resize2d(x, scale=(1.5, 0.25), align="corners") ** 2), images),
    "nearest gradient": (gradient_of(lambda x: ops.resize2d(x, scale=2, mode="nearest") ** 2), images),
    "adaptive pool gradient": (gradient_of(lambda x: ops.resize2d(x, (2, 4), mode="area") ** 2), images),
    "strided conv gradient": (gradient_of(lambda x: ops.conv2d(x, filters, None, (2, 3), 1, 1, 2) ** 2), images),
    "same conv gradient": (gradient_of(lambda x: ops.conv2d(x, filters, None, 2, "same", 1, 2) ** 2), images),
    "max pool gradient": (gradient_of(lambda x: ops.max_pool2d(x, 3, 2, 1) ** 2), images),
    "average pool gradient": (gradient_of(lambda x: ops.avg_pool2d(x, (3, 2), 2, (1, 0), True) ** 2), images),
    "dilated windows gradient": (gradient_of(lambda x: ops.unfold2d(x, 2, "same", 2, window=2) ** 2), images),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("symbolic", [False, True])
def test_the_file_gives_what_the_program_does(name, symbolic, run_file, tmp_path):
    function, *arrays = CALLS[name]
    program, feed, outputs = build(function, *arrays, symbolic=symbolic)
    uses_vectors = name in ("eigh gradient", "complex eigh gradient", "eig gradient", "svd gradient")
    with pytest.warns(opdef.DegenerateSpectrumWarning, match="at tied") if uses_vectors else contextlib.nullcontext():
        opdef.save(program, tmp_path / "m.pdmodel", outputs)
    assert opdef.validate(tmp_path / "m.pdmodel") == []
    expected = opdef.Executor(optimize=False).run(program, feed, outputs)
    assert_agree(run_file(tmp_path / "m.pdmodel", feed), expected, 1e-6 if arrays[0].itemsize == 4 else 1e-12)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.round(x, 2), "round: legacy Paddle rounds only"),
        (lambda x: x.astype("uint32"), "cast: legacy Paddle has no dtype uint32"),
        (lambda x: ops.max_pool2d(x, 2, padding=2), "wholly in the padding"),
    ],
)
def test_a_call_that_paddle_would_compute_otherwise_is_refused(function, message, tmp_path):
    program, _, output = build(function, x)
    with pytest.raises(opdef.UnimplementedError, match=message):
        opdef.save(program, tmp_path / "m.pdmodel", output)
