"""NumPy's functions on operands. Those that are one op are declared by that op; the rest are composed here."""

from opdef.transforms.numpy_api import (  # noqa: F401  (each registers its functions)
    creation,
    elementwise,
    fft,
    joining,
    linalg,
    products,
    reductions,
    sequences,
    sets,
    shapes,
    sorting,
    special,
    statistics,
    writing,
)
