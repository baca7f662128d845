"""What to write where Python, NumPy or another library asks an operand for its value, which no hook can catch."""

from __future__ import annotations

from types import FrameType

_FOR_CONDITIONS = (
    "In place of `if`, use np.where or opdef.cond; of `while`, opdef.while_loop; "
    "of `and`, `or` and `not`, use &, | and ~; of max and min, np.maximum and np.minimum."
)
FOR_ASSIGNMENTS = "To assign it into an array, make that array with np.zeros_like(x) or np.zeros(shape, like=x)."
FOR_LISTS = "In place of a list such as [a, b], write np.stack([a, b]), or np.block for a matrix of numbers."
FOR_NUMBERS = (
    "Use x.astype in place of float(x) or int(x), and NumPy's functions in place of math's. " + FOR_ASSIGNMENTS
)
_FOR_ARRAYS = (
    f"NumPy was asked for an array of it, and gives opdef no way to step in. {FOR_LISTS} In place of np.asarray(x), "
    f"write x; of table[x], np.asarray(table, like=x)[x]. {FOR_ASSIGNMENTS}"
)
_FOR_LIBRARY = {
    "numpy": f"{FOR_LISTS} Pass a NumPy array beside it as np.asarray(array, like=x).",
    "scipy": "If it supports the array API, set SCIPY_ARRAY_API=1 before SciPy is imported. "
    "Otherwise look for it in opdef.ops, or declare an op.",
    "sklearn": "If it supports the array API, set SCIPY_ARRAY_API=1 before SciPy is imported, "
    "and call sklearn.set_config(array_api_dispatch=True).",
}


def library_call(frame: FrameType | None) -> tuple[str, int] | None:
    """If `frame` is in one of the libraries: the function by which it was entered, and how many frames they have."""
    name, depth = "", 0
    while frame and (module := frame.f_globals.get("__name__", "")).partition(".")[0] in _FOR_LIBRARY:
        # A decorator's wrapper has a frame of its own, which lies outside the function's.
        if not name or not ("<" in frame.f_code.co_qualname or frame.f_code.co_name.startswith("_")):
            package = [part for part in module.split(".")[:2] if not part.startswith("_")]
            name = ".".join([*package, frame.f_code.co_name])
        frame, depth = frame.f_back, depth + 1
    return (name, depth) if name else None


def for_library(name: str) -> str:
    return f"{name} makes a NumPy array of its argument. {_FOR_LIBRARY[name.partition('.')[0]]}"


def for_conditions(asking: FrameType) -> str:
    if (call := library_call(asking)) is None:
        return _FOR_CONDITIONS
    switch = " Try sklearn.set_config(assume_finite=True)." if call[0].startswith("sklearn") else ""
    return f"{call[0]} branches on the values of its argument.{switch}"


def for_arrays(asking: FrameType) -> str:
    return for_library(call[0]) if (call := library_call(asking)) else _FOR_ARRAYS
