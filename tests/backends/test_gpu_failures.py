"""What `place="gpu"` says when CuPy or CUDA fails. These need no GPU: a stand-in takes CuPy's place."""

import importlib.metadata
import sys

import numpy as np
import pytest

import opdef
from opdef import ops
from opdef.core import devices, registry
from tests.backends import fake_cupy
from tests.helpers import run

REPLACED = ("cupy", "array_api_compat", "opdef.backends.gpu.")


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for schema in registry.all_ops():
        monkeypatch.setattr(schema, "kernels", [kernel for kernel in schema.kernels if kernel.backend != "gpu"])
    monkeypatch.delitem(devices._devices, "gpu", raising=False)
    for name in [name for name in sys.modules if name.startswith(REPLACED)]:
        monkeypatch.delitem(sys.modules, name)
    fake_cupy.install()
    yield
    for name in [name for name in sys.modules if name.startswith(REPLACED)]:
        del sys.modules[name]
    devices._devices.pop("gpu", None)
    registry.note_change()


def refusal():
    """The message, which must be the same the second time."""
    messages = set()
    for _ in range(2):
        with pytest.raises(opdef.PreconditionNotMetError) as caught:
            opdef.Executor("gpu")
        messages.add(str(caught.value))
    (message,) = messages
    return message


@pytest.mark.parametrize("package", ["cupy-cuda12x", "cupy-cuda13x"])
@pytest.mark.parametrize("missing", ["cusolver", "nvrtc"])
def test_a_missing_cuda_library_is_named_with_the_remedy_for_the_installed_cupy(monkeypatch, package, missing):
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: {"cupy": [package]})
    with monkeypatch.context() as broken:
        if missing == "cusolver":
            broken.setitem(sys.modules, "cupyx.cusolver", None)
        else:
            broken.setattr(fake_cupy.state, "has_compiler", False)
        message = refusal()
    assert missing in message
    assert f'pip install "{package}[ctk]' in message
    assert run(ops.exp, np.zeros(2), place="gpu").tolist() == [1, 1]


def test_an_installed_cupy_is_not_told_to_install_another():
    sys.modules["array_api_compat"] = None
    assert refusal().endswith("found CuPy, but also needs: pip install array-api-compat")


def test_no_gpu(monkeypatch):
    monkeypatch.setattr(fake_cupy.state, "has_gpu", False)
    assert "no usable GPU (cudaErrorNoDevice)" in refusal()


@pytest.fixture
def stubborn(rng):
    """Three symmetric matrices, of which the first does not converge."""
    x = rng.uniform(-0.2, 0.2, (3, 9, 9))
    x = x + x.mT
    x[0, 0, 0] = fake_cupy.STUBBORN
    return x


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: ops.eigh(x)[0], np.linalg.eigvalsh),
        (lambda x: ops.eigvalsh(x), np.linalg.eigvalsh),
        (lambda x: ops.svd(x)[1], np.linalg.svdvals),
        (lambda x: ops.svdvals(x), np.linalg.svdvals),
    ],
)
def test_what_does_not_converge_is_reported_and_computed_on_the_host(function, reference, stubborn):
    np.testing.assert_allclose(run(function, stubborn[1:], place="gpu", optimize=False), reference(stubborn[1:]))
    with pytest.warns(RuntimeWarning, match="cuSOLVER did not converge.*the host computed it"):
        np.testing.assert_allclose(run(function, stubborn, place="gpu", optimize=False), reference(stubborn))
    with opdef.flags(host_fallback=False), pytest.raises(opdef.OpdefError, match="cuSOLVER did not converge"):
        run(function, stubborn, place="gpu", optimize=False)


def test_eig_reports_any_matrix_of_a_batch_that_does_not_converge(stubborn):
    values, vectors = run(ops.eig, stubborn[1:], place="gpu")
    np.testing.assert_allclose(stubborn[1:] @ vectors, vectors * values[:, None, :], atol=1e-13)
    with pytest.raises(opdef.OpdefError, match=r"eig: .*cuSOLVER did not converge"):
        run(ops.eig, stubborn, place="gpu")
