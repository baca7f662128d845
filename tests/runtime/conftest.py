import pytest

from opdef.core import jit
from opdef.runtime.passes import stretches


@pytest.fixture
def with_numba(monkeypatch):
    """Compiled kernels are chosen however small the work."""
    monkeypatch.setattr(jit, "WORK_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(jit, "CALL_SECONDS", 0)


@pytest.fixture
def without_numba(monkeypatch):
    monkeypatch.setattr(jit, "has_numba", lambda: False)


@pytest.fixture
def small_pieces(monkeypatch):
    """Stretches form on small arrays, and have several pieces."""
    monkeypatch.setattr(stretches, "PIECE_BYTES", 512)
    monkeypatch.setattr(stretches, "MIN_ELEMENTWISE_BYTES", 64)
    monkeypatch.setattr(stretches, "MIN_MATRIX_BYTES", 64)
