"""Generates machine code: Python arithmetic on a `Value` writes LLVM IR, which llvmlite compiles on first use."""
