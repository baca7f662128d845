"""Functions of Python functions: tracing, batching, control flow and derivatives."""
