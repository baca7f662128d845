"""`place="dask"`: a run becomes a Dask graph whose tasks are ordinary local plans, one for each block."""

from opdef.core.devices import add_device, register_device_loader
from opdef.core.errors import PreconditionNotMetError


def _load() -> None:
    try:
        from opdef.backends.dask.runner import DaskDevice
    except ImportError as error:
        raise PreconditionNotMetError(
            f'place="dask" needs Dask and distributed: install opdef with its `dask` extra, '
            f'as in pip install ".[dask]" ({error})'
        ) from error
    add_device(DaskDevice())


register_device_loader("dask", _load)
