"""`place="gpu"`: CuPy as a device, with CUDA kernels for the ops where its own fall short."""

import importlib

from opdef.core.devices import register_device, register_device_loader
from opdef.core.errors import PreconditionNotMetError


def _load() -> None:
    try:
        import cupy

        from opdef.backends.gpu.namespace import namespace, to_device
    except ImportError as error:
        raise PreconditionNotMetError(
            f'place="gpu" needs CuPy and array-api-compat: install opdef with its `gpu` extra, '
            f'as in pip install ".[gpu]" ({error})'
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise PreconditionNotMetError(f'place="gpu" found CuPy, but no usable GPU ({error})') from error
    register_device("gpu", xp=namespace(), to_device=to_device, to_host=cupy.asnumpy)
    for module in ("dot", "eig", "eigh"):
        importlib.import_module(f"{__name__}.{module}")


register_device_loader("gpu", _load)
