"""Generated code as a function that Python calls, and which can call Python in turn."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from opdef.backends.cpu.codegen.arrays import Index, Pointer
from opdef.backends.cpu.codegen.calls import call, subroutine
from opdef.backends.cpu.codegen.control import when
from opdef.backends.cpu.codegen.function import ALIGNMENT, Function, Memory, current, writing
from opdef.backends.cpu.codegen.machine_code import machine_code
from opdef.backends.cpu.codegen.values import INDEX, Value, constant, pure

# With this kind of prototype, ctypes raises the exception that a function leaves behind.
_PROTOTYPE = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64, ctypes.c_int64)
# NumPy's C API fixes the address of the data as the first field of an array.
_DATA_OFFSET = object.__basicsize__
_MAX_KEPT_SCRATCH_BYTES = 2**20


def _python(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _as_pointer(address: Value) -> Value:
    return pure(f"inttoptr {address} to ptr", INDEX, 1, [address])


class Caller:
    """What the code knows of the call: a tuple of objects, and the range of the work that it is to do."""

    def __init__(self) -> None:
        self._objects, self.start, self.stop = (Value(name, INDEX) for name in ("%objects", "%start", "%stop"))
        self._thread = call(_python("PyEval_SaveThread"), INDEX)

    def data(self, position: int, alignment: int = 1) -> Pointer:
        """Where the NumPy array at this position begins, or the first multiple of `alignment` from there."""
        field = _as_pointer(self._item(position) + _DATA_OFFSET)
        address = pure(f"load i64, ptr {field.name}", INDEX, 1, [field])
        return Pointer(Memory(""), _as_pointer((address + (alignment - 1)) & -alignment))

    def call_back(self, position: int, argument: int) -> None:
        """Call the Python function at this position. If it raises, so does the code's own call, at once."""
        with when(_fails(self._thread, self._item(position), constant(argument, INDEX)), rare=True):
            current().effect(f"ret i64 0\nraised{next(current().numbers)}:", [])

    def finish(self, result: Index) -> None:
        call(_python("PyEval_RestoreThread"), None, self._thread)
        result = constant(0, INDEX) + result
        current().effect(f"ret {result}", [result])

    def _item(self, position: int) -> Value:
        text = f"call i64 inttoptr (i64 {_python('PyTuple_GetItem')} to ptr)({self._objects}, i64 {position})"
        return pure(text, INDEX, 1, [])


@subroutine
def _fails(thread: Value, function: Value, argument: Value) -> Any:
    """If so, the GIL stays held."""
    call(_python("PyEval_RestoreThread"), None, thread)
    number = call(_python("PyLong_FromLongLong"), INDEX, argument)
    result = call(_python("PyObject_CallOneArg"), INDEX, function, number)
    call(_python("Py_DecRef"), None, number)
    with when(result != 0):
        call(_python("Py_DecRef"), None, result)
        call(_python("PyEval_SaveThread"), INDEX)
    return result == 0


class Compiled:
    """`emit(caller)` as a function. It runs without the GIL, and returns the index that `emit` does, or 0."""

    def __init__(self, emit: Callable[[Caller], Index | None], lanes: int = 1) -> None:
        with writing(Function(lanes)) as function:
            caller = Caller()
            result = emit(caller)
            caller.finish(0 if result is None else result)
        source = function.finish(["i64 %objects", "i64 %start", "i64 %stop"], "i64")
        self._code, self._scratch_bytes = machine_code(source), source.scratch_bytes
        self._run = _PROTOTYPE(self._code.address)
        self._idle_scratch: list[tuple[Any, int]] = []

    def __call__(self, objects: tuple[Any, ...], start: int = 0, stop: int = 0) -> int:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            memory = np.empty(self._scratch_bytes + ALIGNMENT, np.uint8)
            scratch = memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT
        result: int = self._run(scratch[1], objects, start, stop)
        if self._scratch_bytes <= _MAX_KEPT_SCRATCH_BYTES:
            self._idle_scratch.append(scratch)
        return result
