"""The limits of docs/limits.md. Input past one is refused before it costs much time or memory."""

from opdef.core.errors import ResourceExhaustedError

MAX_OPS = 1_000_000
MAX_BODY_DEPTH = 16
MAX_DRAWN_OPS = 2_000
MAX_PROBLEMS = 10_000

MAX_FILE_BYTES = 512 * 2**20
MAX_ONNX_BYTES = 2**31 - 1
MAX_JSON_DEPTH = 64
MAX_JSON_CONTAINERS = 20_000_000

MAX_RANK = 64
MAX_SIZE = 2**63 - 1
MAX_DIM_LENGTH = 1_000
MAX_DIM_DEPTH = 16
MAX_DIM_TERMS = 256
MAX_DIM_ARGUMENTS = 64


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise ResourceExhaustedError(f"a program may have at most {MAX_OPS:,} ops; run it in parts, in a loop")
