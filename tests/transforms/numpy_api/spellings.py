"""NumPy expressions over a few named arrays. NumPy itself gives the expected value of each."""

import numpy as np
import scipy.special

_rng = np.random.default_rng(0)
_square = _rng.standard_normal((4, 4))
ARRAYS = {
    "a": _rng.standard_normal((3, 4)),
    "b": _rng.standard_normal((3, 4)),
    "t": _rng.standard_normal((2, 3, 4)),
    "v": _rng.standard_normal(4),
    "w": _rng.standard_normal(7),
    "s": np.array(0.7),
    "p": _rng.uniform(0.1, 0.9, (3, 4)),
    "m": _square,
    "h": _square @ _square.T + np.eye(4),
    "z": _rng.standard_normal((3, 4)) + 1j * _rng.standard_normal((3, 4)),
    "f": _rng.standard_normal((3, 4)).astype("float32"),
    "n": np.array([[1.5, np.nan, -2.0, 0.3], [np.nan, 0.25, 4.0, -1.0], [3.0, 1.0, np.nan, 2.0]]),
    "i": np.array([2, 0, 1, 2]),
    "k": np.array([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, 8]], "int32"),
    "mask": _rng.random((3, 4)) < 0.6,
}
MODULES = {"np": np, "la": np.linalg, "fft": np.fft, "special": scipy.special}


def function_of(spelling):
    """The expression as a function of the arrays that it names, and those arrays."""
    code = compile(spelling, "<spelling>", "eval")
    names = [name for name in code.co_names if name in ARRAYS]
    return eval(f"lambda {', '.join(names)}: ({spelling})", dict(MODULES)), [ARRAYS[name] for name in names]


_UNARY = """abs fabs negative positive sign square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan
arcsin arccos arctan sinh cosh tanh arcsinh arctanh floor ceil trunc rint deg2rad rad2deg isnan isinf isfinite signbit
conj real imag sinc modf logical_not copy"""
_BINARY = """add subtract multiply divide power float_power floor_divide remainder fmod divmod maximum minimum fmax fmin
hypot arctan2 copysign logaddexp logaddexp2 heaviside less less_equal greater greater_equal equal not_equal logical_and
logical_or logical_xor isclose"""
_REDUCTIONS = "sum prod mean max min argmax argmin all any std var cumsum cumprod"
_LISTED = """
np.arccosh(1 + p); np.exp(i); np.sqrt(abs(k)); np.add(f, 1.5); np.add(f, a); np.multiply(k, f); np.divide(k, 2)
np.power(2, i); np.exp(f, dtype=float); np.maximum(f, 0); np.cbrt(a); np.cbrt(k**3); np.fmod(k, 3); np.fmod(a, -0.7)
np.reciprocal(f); np.abs(z); np.sign(k); np.floor(k); np.rint(k); np.fmax(n, 0.5); np.square(mask); np.fabs(k)
np.bitwise_and(k, 6); np.bitwise_or(k, i); np.bitwise_xor(mask, True); np.invert(k); np.left_shift(k, 2); k >> 1; 1 << i
np.right_shift(k, i); divmod(k, 3); divmod(7.0, p); round(v[0], 1); np.ones(4) + a; np.float32(2) * f; np.eye(3) @ a
np.ones(4) < a; np.add(a, [1, 2, 3, 4]); np.add(v, [s, s, 1, 2 * s]); np.clip(a, -0.5, 0.5); np.clip(a, None, b)
np.clip(a, min=0); a.clip(max=0.2); np.clip(k, 0, 4); np.round(a, 1); np.angle(z); np.angle(z, deg=True); np.angle(a)
np.nan_to_num(n); np.nan_to_num(n, nan=2.0); np.sinc(a); np.real(z); np.imag(z); np.isreal(z); np.isposinf(a)
np.where(mask, a, b); np.where(a > 0, f, 0); np.where(k, 1.0, a); np.select([a > 1, a > 0], [a, b], -1)
np.choose(i, [v, 2 * v, v * v]); np.polyval(v, a); np.polyval([1, 2, 3], a); np.add.reduce(a); np.add.reduce(a, axis=1)
np.multiply.reduce(a, 1); np.maximum.reduce(a); np.add.accumulate(a); np.maximum.accumulate(w)
np.minimum.accumulate(a, 1); np.logaddexp.reduce(v); np.logical_or.reduce(mask); np.subtract.outer(v, w)
np.multiply.outer(a, v); np.sum(a, (0, 1), keepdims=True); np.sum(k); np.sum(mask, 0); np.sum(f, dtype=float)
np.sum(a, 1, None, None, True); np.sum(a, where=mask); np.sum(a, 0, initial=2); np.max(a, 1, where=mask, initial=-9)
np.amax(t, (0, 2)); np.mean(k); np.mean(a, 1, where=mask | (a > -9)); np.var(a, ddof=1); np.var(z)
np.std(f, 0, keepdims=True); np.var(k, 1); np.nansum(n); np.nanmean(n, 0); np.nanmax(n, 1); np.nanmin(n)
np.nanstd(n, 1); np.nanvar(n); np.nanprod(n, 0); np.nancumsum(n, 1); np.nanargmax(n, 1); np.nanargmin(n); np.ptp(a, 1)
np.count_nonzero(mask, axis=0); np.cumulative_sum(a, axis=1, include_initial=True); np.cumulative_prod(v)
np.argmax(a, 1, keepdims=True); np.average(a); np.average(a, 1, v**2); np.average(a, weights=p, returned=True)
np.median(a); np.median(a, 0); np.median(k, 1); np.quantile(a, 0.3); np.quantile(a, [0.2, 0.9], axis=1)
np.percentile(w, 35, method="lower"); np.percentile(t, 40, axis=(0, 2), keepdims=True); np.cov(a)
np.cov(a, rowvar=False); np.cov(v, v**2); np.cov(w); np.cov(a, aweights=v**2, fweights=i + 1); np.cov(z, bias=True)
np.corrcoef(a); np.corrcoef(v, v**2); np.reshape(a, (2, -1)); a.reshape(4, 3); a.reshape((2, 6)); a.reshape(-1)
a.reshape(4, 3, order="F"); a.ravel(); a.flatten(); np.ravel(t, "F"); np.transpose(t, (1, 0, 2)); t.transpose()
t.transpose(2, 0, 1); t.transpose((2, 0, 1)); t.swapaxes(0, 2); np.moveaxis(t, 0, -1); np.moveaxis(t, [0, 1], [2, 0])
np.rollaxis(t, 2); np.matrix_transpose(t); np.expand_dims(a, (0, 2)); np.squeeze(a[None]); a[:, None].squeeze(1)
np.broadcast_to(v, (2, 4)); np.atleast_1d(s); np.atleast_2d(v); np.atleast_3d(a); np.broadcast_arrays(a, v); np.flip(a)
np.flip(t, 1); np.fliplr(a); np.flipud(a); np.rot90(a); np.rot90(t, 3, (1, 2)); np.roll(a, 1); np.roll(a, -1, 1)
np.roll(t, (1, 2), (0, 2)); np.roll(w, i[0]); np.tile(a, 2); np.tile(v, (2, 3)); np.repeat(a, 2); a.repeat(2, 1)
np.repeat(v, [1, 0, 3, 2]); np.repeat(a, i, 1); np.resize(v, (3, 3)); np.lib.stride_tricks.sliding_window_view(w, 3)
np.lib.stride_tricks.sliding_window_view(a, (2, 2)); np.take(a, [0, 5]); a.take(i, 1); np.take(v, k, mode="wrap")
np.take(v, k, mode="clip"); np.take(np.asarray(np.arange(3.0), like=i), i); np.take_along_axis(a, np.argsort(b, 1), 1)
np.sort(a); np.sort(a, axis=None); np.sort(a, 0, kind="stable"); a.argsort(); np.lexsort((v, i)); np.partition(w, 3)[3]
np.argpartition(w, 2)[2]; np.unravel_index(np.argmax(a), a.shape); np.ravel_multi_index((i, i), (3, 4))
np.concatenate([a, b]); np.concatenate((a, f, np.ones((3, 1))), axis=1); np.concatenate([a, v], axis=None)
np.concatenate([[0], v]); np.concatenate(t); np.concatenate([v, [s]]); np.stack([a, b], -1); np.stack([s, 1.0, 2 * s])
np.stack([v, i]); np.vstack([a, v]); np.hstack([s, v, w]); np.hstack([a, b]); np.dstack([a, b])
np.column_stack([v, a.T]); np.append(v, 1.0); np.append(a, [v], 0); np.unstack(a, axis=1)
np.block([[a, b], [m, np.eye(4)]]); np.block([v, s, 1]); np.split(a, 2, 1); np.split(w, [2, 5]); np.array_split(w, 3)
np.hsplit(a, 2); np.vsplit(a, [1]); np.delete(a, 1, 0); np.delete(w, [0, 3]); np.insert(w, 2, s); np.insert(a, 1, v, 0)
np.pad(a, 1); np.pad(a, ((1, 0), (0, 2)), "edge"); np.pad(w, 2, mode="reflect"); np.pad(v, 1, constant_values=(1, 2))
np.pad(v, 2, constant_values=s); np.pad(a, 1, "wrap"); np.zeros_like(a); np.ones_like(a, int); np.full_like(a, s)
np.full_like(k, 2.7); np.zeros((2, 3), like=a); np.ones(3, "int8", like=a); np.eye(3, k=1, like=a); np.arange(5, like=a)
np.full((2, 4), v, like=v); np.array([[s, 0], [1, -s]], like=v); np.block([[s, 0], [1, -s]]); np.asarray([v, v], like=v)
np.astype(a, "float32"); np.linspace(s, 2, 5); np.linspace(v, 2 * v, 3, endpoint=False); np.logspace(0, s, 4)
np.geomspace(s, 4, 5); np.meshgrid(v, w); np.meshgrid(v, w, i, indexing="ij"); np.diag(v); np.diag(a, 1); np.diagflat(a)
np.vander(v); np.tril(a); np.triu(t, 1); np.trace(a); t.trace(0, 1, 2); np.diagonal(t, 1, 1, 2); a.diagonal()
np.dot(a, v); np.dot(a, m); np.dot(t, t.mT); np.dot(s, v); z.dot(v); np.dot(i, i); np.vdot(z, z * 2); np.inner(a, b)
np.outer(v, w); np.matmul(t, m); np.vecdot(z, a); np.matvec(t, v); np.vecmat(v, m); np.tensordot(t, a); np.kron(a, v)
np.tensordot(t, a, ([1], [0])); np.einsum("ij,kj->ik", a, b); np.einsum("...ii", m); np.einsum(a, [0, 1], v, [1])
np.einsum("ij,jk,k", a, m, v, optimize="greedy"); np.cross(a[:, :3], b[:, 1:]); np.cross(a, b, axis=0)
np.cross(v[:3], [0, 0, 1]); np.diff(w); np.diff(a, 2, 1); np.diff(w, prepend=0); np.diff(mask); np.ediff1d(a)
np.gradient(w); np.gradient(a, 0.5); np.gradient(v, np.cumsum(p[0]), edge_order=2); np.trapezoid(w, dx=0.1)
np.trapezoid(a, np.sort(v)); np.unwrap(5 * w); np.interp(w, np.sort(v), v); np.interp(a, [-1, 0, 2], v[:3], left=7)
np.interp(w, v, v**2, period=1.5); np.searchsorted(np.sort(w), a); np.sort(v).searchsorted(v, "right")
np.digitize(a, [-1, 0, 1]); np.convolve(w, v); np.convolve(w, v, "same"); np.convolve(v, w, "valid"); np.correlate(w, v)
np.correlate(v, w, "same"); np.correlate(z[0], z[1], "full"); np.nonzero(mask); mask.nonzero(); np.where(a > 0)
np.flatnonzero(mask); np.argwhere(mask); np.compress(v > 0, a, 1); np.extract(mask, a); np.unique(k); np.unique(w)
np.unique(k, return_counts=True, return_inverse=True); np.unique_counts(k); np.unique_all(i); np.isin(k, i)
np.union1d(k, i); np.intersect1d(k, i); np.setdiff1d(k, i); np.bincount(i); np.bincount(i, v, minlength=5)
np.histogram(a, 4); np.histogram(a, [-1, 0, 0.5, 2], weights=p); np.histogram(w, 3, (-1, 1), density=True)
np.apply_along_axis(np.cumsum, 0, a); np.apply_along_axis(lambda row: row @ row, 1, t)
np.piecewise(w, [w < 0], [np.sin, np.cos]); np.shape(a); np.ndim(t); np.size(t); t.size; len(t); a.nbytes
np.result_type(f, 1.0); np.iscomplexobj(z); np.array_equal(a, b); np.allclose(a, a + 1e-12); la.inv(m); la.solve(m, v)
la.solve(m, a.T); la.solve(m, i); la.det(m); la.slogdet(m); la.det(k[:, :3]); la.cholesky(h); la.cholesky(h, upper=True)
la.eigvalsh(h); la.eigh(h)[0]; la.eigh(h, "U").eigenvectors ** 2; np.sum(abs(la.eigvals(m)))
np.sum(la.eig(m).eigenvalues.real ** 3); la.svd(a, compute_uv=False); la.svd(a).S
la.svd(a, full_matrices=False)[2] ** 2; la.svd(h, hermitian=True)[1]; la.svdvals(t); la.qr(a.T); la.qr(a.T, mode="r")
la.pinv(a); la.pinv(h, hermitian=True); la.lstsq(a.T, v); la.lstsq(a, v[:3], rcond=None); la.norm(a); la.norm(v, 1)
la.norm(a, 2); la.norm(a, "nuc"); la.norm(t, axis=-1, keepdims=True); la.norm(v, np.inf); la.norm(i)
la.vector_norm(t, axis=(0, 1)); la.matrix_norm(t); la.matrix_power(m, 3); la.matrix_power(m, -2); la.matrix_power(m, 0)
la.matrix_rank(a); la.cond(m); la.cond(m, 1); la.multi_dot([a, m, m, v]); la.tensorinv(m.reshape(4, 2, 2), 1)
la.tensorsolve(m.reshape(4, 2, 2), v); la.trace(t); la.diagonal(t, offset=1); la.outer(v, w)
la.cross(a[:, :3], b[:, :3]); la.matmul(a, m); la.vecdot(a, b); la.tensordot(a, m, axes=1); la.matrix_transpose(t)
fft.fft(w); fft.ifft(z, 5, 0); fft.rfft(w, norm="ortho"); fft.irfft(z); fft.hfft(z); fft.ihfft(a); fft.fft2(t)
fft.ifft2(z); fft.rfft2(t); fft.irfft2(z, (3, 7)); fft.fftn(t); fft.ifftn(z, axes=[0]); fft.rfftn(t); fft.irfftn(z)
fft.fft(f); fft.fft(i); fft.fftshift(a); fft.ifftshift(w); fft.fftshift(t, axes=1); special.expit(a); special.logit(p)
special.log_expit(a); special.erf(a); special.erfc(f); special.erfinv(p); special.erf(i); special.gammaln(p)
special.digamma(p); special.ndtr(a); special.xlogy(i, p); special.xlog1py(a, p); special.entr(p)
"""
SPELLINGS = [
    *(f"np.{name}(p)" for name in _UNARY.split()),
    *(f"np.{name}(p, v)" for name in _BINARY.split()),
    *(spelling for name in _REDUCTIONS.split() for spelling in (f"np.{name}(a)", f"t.{name}(axis=1)")),
    *(spelling.strip() for line in _LISTED.strip().splitlines() for spelling in line.split(";")),
]
