"""Matrices whose rows differ widely in size, as in a covariance of features with different units.

LAPACK keeps the digits of their small eigenvalues and singular values only if it meets the large rows first.
"""

import numpy as np

from opdef.extend import Array

GRADED = 2.0**-8
"""A diagonal entry this small beside the largest makes a Hermitian matrix worth reordering."""
STEEP = 2.0**-12
"""Likewise for a row of any other matrix. It is lower, since reordering changes the order of `eig`'s values."""


def large_rows_first(matrices: Array) -> tuple[Array, Array | None]:
    """The matrices with the graded ones permuted, and where each row went, or None if none moved."""
    if not isinstance(matrices, np.ndarray):
        return matrices, None
    # With the batch last and contiguous, the reductions are several times faster.
    sizes = np.abs(matrices.diagonal(0, -2, -1).real.T, order="C")
    graded = (sizes.min(0) < GRADED * sizes.max(0)).T
    if not graded.any():
        return matrices, None
    order = np.argsort(-sizes.T[graded], stable=True)
    ordered, places = matrices.copy(), np.broadcast_to(np.arange(len(sizes)), matrices.shape[:-1]).copy()
    ordered[graded] = matrices[graded][np.arange(len(order))[:, None, None], order[:, :, None], order[:, None, :]]
    places[graded] = np.argsort(order)
    return ordered, places


def with_large_lines_first(matrices: Array) -> tuple[Array, Array | None, Array | None]:
    """The matrices with steep rows and steep columns sorted, and where each row and each column went."""
    if not isinstance(matrices, np.ndarray):
        return matrices, None, None
    rows, columns = map(_falling_order, _line_sizes(np.abs(matrices)))
    return rows_put_back(rows_put_back(matrices, rows).mT, columns).mT, _places(rows), _places(columns)


def similar_with_large_rows_first(matrices: Array) -> tuple[Array, Array | None]:
    """`large_rows_first` for general matrices, by sizes that balancing leaves alone. A triangle is exact as it is."""
    sizes = np.abs(matrices.real, dtype=float) + np.abs(matrices.imag)
    rows, columns = _line_sizes(sizes)
    largest = np.maximum(rows.max(-1, keepdims=True), np.finfo(float).smallest_normal)
    keys = (rows / largest) * (columns / largest)
    if _falling_order(keys) is None:
        return matrices, None
    is_full = np.tril(sizes, -1).any((-2, -1)) & np.triu(sizes, 1).any((-2, -1))
    order = _falling_order(keys * is_full[..., None])
    return rows_put_back(rows_put_back(matrices, order).mT, order).mT, _places(order)


def _line_sizes(sizes: Array) -> tuple[Array, Array]:
    batch_last = np.ascontiguousarray(sizes.T)
    return batch_last.max(0).T, batch_last.max(1).T


def _falling_order(sizes: Array) -> Array | None:
    """Of the steep ones, and None if there is none. A zero has no digits to lose."""
    steep = ((sizes > 0) & (sizes < STEEP * sizes.max(-1, keepdims=True))).any(-1, keepdims=True)
    return np.argsort(-sizes * steep, stable=True) if steep.any() else None


def _places(order: Array | None) -> Array | None:
    return None if order is None else np.argsort(order)


def rows_put_back(vectors: Array, places: Array | None) -> Array:
    if places is None:
        return vectors
    rows = vectors.reshape(-1, *vectors.shape[-2:])
    return rows[np.arange(len(rows))[:, None], places.reshape(rows.shape[:2])].reshape(vectors.shape)
