"""Other frameworks' file formats."""

from opdef.files.formats import register_format
from opdef.interop.onnx.format import OnnxFormat
from opdef.interop.paddle.format import PaddleFormat

register_format(OnnxFormat())
register_format(PaddleFormat())
