"""PyTorch and JAX as devices. Neither is a dependency, so these run in the Python that OPDEF_TEST_DEVICES_PYTHON names.

It needs both, array-api-compat, pytest and opdef's own dependencies.
"""

import os
import subprocess
from pathlib import Path

import pytest

PYTHON = os.environ.get("OPDEF_TEST_DEVICES_PYTHON")
HERE = Path(__file__).parent


@pytest.mark.skipif(not PYTHON, reason="OPDEF_TEST_DEVICES_PYTHON names no Python with PyTorch and JAX")
@pytest.mark.parametrize("library", ["torch", "jax32", "jax64"])
def test_a_library_as_a_device(library):
    command = [PYTHON, "-m", "pytest", "-q", "--noconftest", str(HERE / "on_other_libraries.py"), "-k", library]
    finished = subprocess.run(command, cwd=HERE.parent.parent, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
