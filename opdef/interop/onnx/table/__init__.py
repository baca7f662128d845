"""How ONNX's ops are read. Importing this fills the table."""

from opdef.interop.onnx.table import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    nn,
    quantization,
    recurrent,
    reductions,
    resizing,
    shape,
    signals,
    windows,
)
