"""The namespace of the Python array API standard, for variables and eager tensors: `x.__array_namespace__()`."""

from math import e, inf, nan, pi  # noqa: F401

from opdef.array_api import fft, linalg  # noqa: F401
from opdef.array_api.dtypes import *  # noqa: F403
from opdef.array_api.dtypes import __array_namespace_info__  # noqa: F401
from opdef.array_api.functions import *  # noqa: F403
from opdef.core.array_methods import API_VERSIONS as _API_VERSIONS

__array_api_version__ = _API_VERSIONS[-1]
newaxis = None
