"""Other frameworks' file formats."""

from opdef.graph.formats import register_format
from opdef.interop.paddle.format import PaddleFormat

register_format(PaddleFormat())
