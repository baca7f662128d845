"""The generated form of each op that has one. A module here is loaded when a plan first considers compiling."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
