"""`place="gpu"`: CuPy as a device, with CUDA kernels for the ops where its own fall short."""

import importlib
import importlib.util
from typing import Any

from opdef.core.devices import register_device, register_device_loader
from opdef.core.errors import PreconditionNotMetError


def _load() -> None:
    """The device is registered last, so that a failure is the same each time."""
    if importlib.util.find_spec("cupy") is None:
        raise PreconditionNotMetError(
            'place="gpu" needs CuPy: install opdef with its `gpu` extra for CUDA 13, as in pip install ".[gpu]", '
            "or with `gpu-cuda12` for CUDA 12"
        )
    # An extra would install a second CuPy over the one that is there.
    if importlib.util.find_spec("array_api_compat") is None:
        raise PreconditionNotMetError('place="gpu" found CuPy, but also needs: pip install array-api-compat')
    cupy = _working_cupy()
    for module in ("dot", "eig", "eigh"):
        importlib.import_module(f"{__name__}.{module}")
    from opdef.backends.gpu.namespace import namespace, to_device

    register_device("gpu", xp=namespace(), to_device=to_device, to_host=cupy.asnumpy)


def _working_cupy() -> Any:
    """CuPy loads each CUDA library on first use, and each fails in its own way."""
    try:
        import cupy
    except Exception as error:
        raise _lacks_cuda(error) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise PreconditionNotMetError(f'place="gpu" found CuPy, but no usable GPU ({error})') from error
    try:
        importlib.import_module("cupyx.cusolver")
        ones = cupy.ones((2, 2), "float32")
        (ones @ ones).sum()  # Needs cuBLAS, and the compiler with its headers.
    except Exception as error:
        raise _lacks_cuda(error) from error
    return cupy


def _lacks_cuda(error: Exception) -> PreconditionNotMetError:
    from importlib import metadata

    package = metadata.packages_distributions().get("cupy", [""])[0].replace("_", "-")
    remedy = f'pip install "{package}[ctk]>=14"' if package.startswith("cupy-cuda") else "installing the CUDA Toolkit"
    return PreconditionNotMetError(
        f'place="gpu" found CuPy, but it cannot use the CUDA libraries; if they are missing, get them by {remedy} '
        f"({type(error).__name__}: {error})"
    )


register_device_loader("gpu", _load)
