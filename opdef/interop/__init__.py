"""Other frameworks' file formats."""

from opdef.files.formats import register_format
from opdef.interop.paddle.format import PaddleFormat

register_format(PaddleFormat())
