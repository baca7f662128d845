"""One function for each op, made from its declaration: `ops.eigh(x, UPLO="L")`.

Every module in this package's folders is imported, so adding an op is adding its file. Editors and
mypy read the functions from `__init__.pyi`, which is generated from the same declarations.
"""

import importlib
import pkgutil
from typing import Any

from opdef.core import registry
from opdef.core.errors import NotFoundError
from opdef.core.functions import function_of
from opdef.core.in_place import in_place_twins
from opdef.core.plain_functions import plain_functions


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name.endswith("_") and (twin := in_place_twins().get(name)):
        return twin
    try:
        return plain_functions.get(name) or function_of(registry.get_op(name))
    except NotFoundError as error:
        raise AttributeError(error.message) from None


def __dir__() -> list[str]:
    return sorted({*plain_functions, *in_place_twins(), *(schema.type for schema in registry.all_ops())})


def _import_declarations() -> None:
    modules = [module.name for module in pkgutil.walk_packages(__path__, f"{__name__}.")]
    for module in modules:
        importlib.import_module(module)


_import_declarations()
