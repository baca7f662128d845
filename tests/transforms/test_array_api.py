"""`opdef.array_api` beside array-api-strict, function by function."""

import array_api_strict as strict
import numpy as np
import pytest

import opdef
from opdef import array_api
from opdef.core import trees
from tests.transforms.numpy_api.spellings import ARRAYS

_UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf isnan log log10 log1p log2
negative positive real reciprocal round sign signbit sin sinh sqrt square tan tanh trunc ones_like zeros_like
matrix_transpose tril triu flip sort argsort max min mean prod std sum var all any argmax argmin count_nonzero diff
nonzero unstack asarray from_dlpack"""
_BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp maximum
minimum multiply nextafter not_equal pow remainder subtract vecdot broadcast_arrays"""
_LISTED = """
acosh(1 + p); imag(z); arange(2, 9, 3); arange(0.5, 2.0, 0.25); astype(a, xp.float32); bitwise_and(k, 6)
bitwise_invert(k); bitwise_left_shift(i, i); bitwise_or(k, i); bitwise_right_shift(i, 1); bitwise_xor(k, 3)
broadcast_shapes((3, 1), (4,)); broadcast_to(v, (2, 4)); can_cast(xp.int8, xp.int32); can_cast(a, xp.float32)
clip(a, -0.5, b + 3); clip(k, max=4); concat([a, b], axis=1); concat([a, v], axis=None); cumulative_prod(v)
cumulative_sum(k, axis=1, include_initial=True); empty((2, 3)).shape; empty_like(k).shape; expand_dims(a, axis=1)
eye(3, 4, k=1); full((2,), 7); full_like(f, 0.5); isin(k, i); linspace(0, 1, 5, endpoint=False)
logical_and(mask, a > 0)
logical_not(mask); logical_or(mask, a > 0); logical_xor(mask, a > 0); matmul(t, m); meshgrid(v, w, indexing="ij")
moveaxis(t, 0, -1); ones((2,), dtype=xp.int8); permute_dims(t, (2, 0, 1)); repeat(v, i); reshape(t, (4, -1))
roll(a, 1, axis=1); searchsorted(xp.sort(w), a, side="right"); squeeze(a[None, ...], axis=0); stack([a, b], axis=1)
take(a, i, axis=1); take_along_axis(a, xp.argsort(b), axis=1); tensordot(t, m, axes=1); tile(v, (2, 2)); unique_all(k)
unique_counts(k); unique_inverse(k); sort(xp.unique_values(k)); where(mask, a, 0.0); zeros(3); sum(k); prod(f, axis=0)
std(a, axis=1, correction=1); sort(k, descending=True); argsort(k, descending=True); max(t, axis=(0, 2), keepdims=True)
finfo(f).eps; finfo(z).max; iinfo(k).min; isdtype(k.dtype, ("bool", "integral")); isdtype(f.dtype, "complex floating")
result_type(f, z) == xp.complex128; e; pi; inf; nan; newaxis is None
__array_namespace_info__().capabilities()["boolean indexing"]
linalg.cholesky(h, upper=True); linalg.cross(a[:, :3], b[:, :3]); linalg.det(m); linalg.diagonal(t, offset=1)
linalg.eigh(h).eigenvectors ** 2; linalg.eigvalsh(h); linalg.inv(m); linalg.matmul(a, m); linalg.matrix_norm(t, ord=2)
linalg.matrix_power(m, -2); linalg.matrix_rank(a); linalg.matrix_transpose(t); linalg.outer(v, w); linalg.pinv(a)
linalg.qr(a.T); linalg.slogdet(m); linalg.solve(m, v); linalg.svd(a, full_matrices=False).U ** 2; linalg.svdvals(t)
linalg.tensordot(a, m, axes=1); linalg.trace(t); linalg.vecdot(z, z); linalg.vector_norm(t, axis=(0, 1), ord=3)
sort(abs(xp.linalg.eigvals(m))); sort(abs(xp.linalg.eig(m).eigenvalues)); fft.fft(z); fft.fftfreq(5, d=0.5); fft.fftn(z)
fft.fftshift(a); fft.hfft(z); fft.ifft(z, n=5); fft.ifftn(z); fft.ifftshift(w); fft.ihfft(a); fft.irfft(z)
fft.irfftn(z); fft.rfft(w, norm="ortho"); fft.rfftfreq(6); fft.rfftn(t)
"""
CALLS = [
    *(f"xp.{name}(p)" for name in _UNARY.split()),
    *(f"xp.{name}(p, v)" for name in _BINARY.split()),
    *(f"xp.{call.strip()}" for line in _LISTED.strip().splitlines() for call in line.split(";")),
]
_OF_STRICT_ALONE = {"Device", "ArrayAPIStrictFlags", "__version__", "ModuleType"}


@pytest.mark.parametrize("call", CALLS)
def test_agrees_with_array_api_strict(call):
    code = compile(call, "<call>", "eval")
    arrays = {name: ARRAYS[name] for name in code.co_names if name in ARRAYS}
    expected = trees.flatten(eval(code, {"xp": strict, **{name: strict.asarray(x) for name, x in arrays.items()}}))[0]
    traced = opdef.function(lambda given: eval(code, {"xp": array_api, **given}))(arrays)
    eager = eval(code, {"xp": array_api, **{name: opdef.to_tensor(x) for name, x in arrays.items()}})
    for found in traced, eager:
        for ours, theirs in zip(trees.flatten(found)[0], expected, strict=True):
            theirs = np.from_dlpack(theirs) if hasattr(theirs, "__dlpack__") else np.asarray(theirs)
            tolerance = 1e-5 if theirs.dtype == "float32" else 1e-11
            np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("module", ["", "linalg", "fft"])
def test_every_name_of_the_standard_is_there_and_compared(module):
    theirs, ours = (getattr(xp, module) if module else xp for xp in (strict, array_api))
    names = {name for name in theirs.__all__ if "strict" not in name} - _OF_STRICT_ALONE
    assert {name for name in names if not hasattr(ours, name)} == set()
    functions = {name for name in names if callable(getattr(theirs, name))}
    prefix = f"xp.{module}." if module else "xp."
    assert {name for name in functions if not any(f"{prefix}{name}(" in call for call in CALLS)} == set()


def test_a_variable_names_the_namespace_and_refuses_other_versions_and_devices():
    x = opdef.to_tensor([1.0])
    assert x.__array_namespace__(api_version="2023.12") is array_api
    with pytest.raises(opdef.InvalidArgumentError, match="there is no version"):
        x.__array_namespace__(api_version="2019.12")
    with pytest.raises(opdef.InvalidArgumentError, match="device='gpu' is not supported"):
        array_api.zeros(2, device="gpu")
