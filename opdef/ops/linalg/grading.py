"""Hermitian matrices whose rows differ widely in size, as in a covariance of features with different units.

LAPACK keeps the digits of their small eigenvalues only if it meets the large rows first.
"""

import numpy as np

from opdef.extend import Array

GRADED = 2.0**-8
"""A diagonal entry this small beside the largest makes a matrix worth reordering."""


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


def rows_put_back(vectors: Array, places: Array | None) -> Array:
    if places is None:
        return vectors
    rows = vectors.reshape(-1, *vectors.shape[-2:])
    return rows[np.arange(len(rows))[:, None], places.reshape(rows.shape[:2])].reshape(vectors.shape)
