"""What to write where Python, NumPy or another library asks an operand for its value, which no hook can catch."""

from __future__ import annotations

import dis
import functools
import itertools
import linecache
import re
from types import CodeType, FrameType, FunctionType

_FOR_CONDITIONS = (
    "In place of `if`, use np.where or opdef.cond; of `while`, opdef.while_loop; "
    "of `and`, `or` and `not`, use &, | and ~; of max and min, np.maximum and np.minimum."
)
_FOR_ASSIGNMENTS = "To assign it into an array, make that array with np.zeros_like(x) or np.zeros(shape, like=x)."
_FOR_LISTS = "In place of a list such as [a, b], write np.stack([a, b]), or np.array([a, b], like=a) for any nesting."
_FOR_DOT = "In place of A.dot(x), write A @ x or np.dot(A, x)."
_FOR_NUMBERS = "Use x.astype in place of float(x) or int(x), and NumPy's functions in place of math's."
_FOR_ARRAYS = (
    f"NumPy was asked for an array of it, and gives opdef no way to step in. {_FOR_LISTS} In place of np.asarray(x), "
    "write x; of table[x], np.asarray(table, like=x)[x]."
)
FOR_FORMATTING = "Return it, with has_aux=True under a derivative, and print it after the call."
_FOR_LIBRARY = {
    "numpy": f"{_FOR_LISTS} Pass a NumPy array beside it as np.asarray(array, like=x).",
    "scipy.linalg": "Use np.linalg, or opdef.ops.linalg, which also has eigh_generalized, expm, sqrtmh, logmh, polar, "
    "lu, cho_solve and solve_triangular. For any other routine, declare an op.",
    "scipy.sparse": "With C = A.tocoo(), write A @ x as ops.add_at(np.zeros(C.shape[0]), C.row, C.data * x[C.col]). "
    "For a solver, declare an op with a Body.",
    "scipy": "If it supports the array API, set SCIPY_ARRAY_API=1 before SciPy is imported. "
    "Otherwise look for it in opdef.ops, or declare an op.",
    "sklearn": "If it supports the array API, set SCIPY_ARRAY_API=1 before SciPy is imported, "
    "and call sklearn.set_config(array_api_dispatch=True).",
}


def library_call(frame: FrameType | None) -> tuple[str, int] | None:
    """If `frame` is in one of the libraries: the function by which it was entered, and how many frames they have."""
    name, depth = "", 0
    while frame and (module := frame.f_globals.get("__name__", "")).partition(".")[0] in _FOR_LIBRARY:
        code = frame.f_code
        # A decorator's wrapper has a frame of its own, and may ask for the array before it calls what it wraps.
        for wrapped in map(frame.f_locals.get, code.co_freevars):
            if isinstance(wrapped, FunctionType) and str(wrapped.__module__).partition(".")[0] in _FOR_LIBRARY:
                module, code = wrapped.__module__, wrapped.__code__
        is_public = not ("<" in code.co_qualname or code.co_name.startswith("_"))
        if is_public or not name:
            package = [part for part in module.split(".")[:2] if not part.startswith("_")]
            name = ".".join([*package, *[code.co_name] * is_public])
        frame, depth = frame.f_back, depth + 1
    return (name, depth) if name else None


def for_library(name: str) -> str:
    remedy = next(remedy for package, remedy in _FOR_LIBRARY.items() if name.startswith(package))
    return f"{name} makes a NumPy array of its argument. {remedy}"


@functools.lru_cache(maxsize=256)
def for_instruction(code: CodeType, offset: int) -> str | None:
    """By the one that is running: an assignment into an array, a call that is given a list, or ndarray's `dot`."""
    if dis.opname[code.co_code[offset]] in ("STORE_SUBSCR", "STORE_SLICE"):
        return _FOR_ASSIGNMENTS
    first, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first is None or last is None:
        return None
    lines = [linecache.getline(code.co_filename, line).encode() for line in range(first, last + 1)]
    source = b"".join([*lines[:-1], lines[-1][:end]])[start:]
    if re.match(rb"[\w.]+\(\s*\[", source):
        return _FOR_LISTS
    return _FOR_DOT if re.fullmatch(rb"[\w.]+\.dot\(.*\)", source, re.DOTALL) else None


def for_conditions(asking: FrameType) -> str:
    if (call := library_call(asking)) is None:
        return _FOR_CONDITIONS
    switch = " Try sklearn.set_config(assume_finite=True)." if call[0].startswith("sklearn") else ""
    return f"{call[0]} branches on the values of its argument.{switch}"


def for_arrays(asking: FrameType) -> str:
    if call := library_call(asking):
        return for_library(call[0])
    return for_instruction(asking.f_code, asking.f_lasti) or _FOR_ARRAYS


def for_numbers(asking: FrameType) -> str:
    return for_instruction(asking.f_code, asking.f_lasti) or _FOR_NUMBERS
