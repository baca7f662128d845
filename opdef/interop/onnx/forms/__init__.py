"""How native ops are written in ONNX. Importing this fills the table."""

from opdef.interop.onnx.forms import control, elementwise, nn, reductions, shape  # noqa: F401
