"""Compiles the text of a function, once for as long as anything holds its code."""

from __future__ import annotations

import functools
import hashlib
import weakref
from typing import Any

from opdef.backends.cpu.codegen.function import Source
from opdef.core.locks import imported, loading, new_lock

_lock = new_lock()
_known: weakref.WeakValueDictionary[object, MachineCode] = weakref.WeakValueDictionary()


def _llvm() -> Any:
    return imported("llvmlite.binding")


@functools.cache
def _features() -> Any:
    # Each call holds llvmlite's own lock, which a fork must not copy in that state.
    with loading():
        llvm = _llvm()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.get_host_cpu_features()


def vector_bytes() -> int:
    """The size of this CPU's widest registers."""
    return 64 if _features().get("avx512f") else 32 if _features().get("avx") else 16


def _new_machine(cpu: str = "", features: str = "") -> Any:
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(cpu, features, opt=2, jit=True)


@functools.cache
def _host_machine() -> Any:
    return _new_machine(_llvm().get_host_cpu_name(), _features().flatten())


class MachineCode:
    """It is compiled when its address is first asked for, and freed with the last reference to it."""

    def __init__(self, source: Source) -> None:
        self._text, self._callees = source.text, source.callees
        self._address = 0

    @property
    def address(self) -> int:
        if not self._address:
            with loading(), _lock:
                self._address = self._address or self._compile()
        return self._address

    def _compile(self) -> int:
        llvm, machine, text = _llvm(), _host_machine(), self._text
        for number, callee in enumerate(self._callees):
            text = text.replace(f"@callee{number}(", f"inttoptr (i64 {callee.address} to ptr)(")
        bits = 8 * vector_bytes()
        text += f'\nattributes #0 = {{ nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}" }}'
        # A context keeps every constant that it has seen, so each function has its own.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            if " = alloca " in text:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
            compiled = machine.emit_object(module)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        self._engine.finalize_object()
        self._text = ""
        return int(self._engine.get_function_address("run"))


def machine_code(source: Source) -> MachineCode:
    key = hashlib.sha256(source.text.encode()).digest(), *map(id, source.callees)
    with _lock:
        return _known.setdefault(key, MachineCode(source))
