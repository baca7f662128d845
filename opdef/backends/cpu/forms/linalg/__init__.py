"""The generated forms of linear algebra. Like `numpy.linalg`, the factorisations work in double precision."""

from opdef.backends.cpu.forms.linalg import det, eig, eigh, expm, products, qr, spectra, svd, systems, ties  # noqa: F401
