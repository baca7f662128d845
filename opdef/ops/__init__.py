"""One function for each op, made from its declaration: `ops.eigh(x, UPLO="L")`.

Every module in this package's folders is imported, so adding an op is adding its file. Editors and
mypy read the functions from `__init__.pyi`, which is generated from the same declarations.
"""

# Every name here starts with an underscore, so that it cannot hide an op.
import importlib as _importlib
import pkgutil as _pkgutil
import sys as _sys
from typing import Any as _Any

from opdef.core import errors as _errors
from opdef.core import namespace as _namespace


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return _namespace.exported_names()
    try:
        return _namespace.function_named(name, str(_sys._getframe(1).f_globals.get("__name__")))
    except _errors.NotFoundError as error:
        # As NumPy spells it: `ops.linalg.eigh`.
        if name == "linalg":
            return _sys.modules[__name__]
        if folder := _sys.modules.get(f"{__name__}.{name}"):
            return folder
        raise AttributeError(error.message) from None


def __dir__() -> list[str]:
    return _namespace.offered_names()


def _import_declarations() -> None:
    modules = [module.name for module in _pkgutil.walk_packages(__path__, f"{__name__}.")]
    for module in modules:
        _importlib.import_module(module)
    # Importing made each folder an attribute, which would hide an op of its name.
    for folder in _pkgutil.iter_modules(__path__):
        globals().pop(folder.name, None)


_import_declarations()
