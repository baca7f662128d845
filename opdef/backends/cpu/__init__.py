"""Tuned kernels for the host. Each module here registers some, or a pass; the folders load on first use."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if not _module.ispkg:
        importlib.import_module(f"{__name__}.{_module.name}")
