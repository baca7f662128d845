"""The `onnx` package, which is optional."""

from opdef.core.errors import PreconditionNotMetError

try:
    import onnx
    from google.protobuf.message import DecodeError
except ImportError as error:
    raise PreconditionNotMetError("ONNX models need the onnx library: pip install 'opdef[onnx]'") from error

__all__ = ["DecodeError", "onnx"]
