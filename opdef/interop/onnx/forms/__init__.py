"""How native ops are written in ONNX. Importing this fills the table."""

from opdef.interop.onnx.forms import arithmetic, bits, control, functions, nn, reductions, resizing, shape  # noqa: F401
