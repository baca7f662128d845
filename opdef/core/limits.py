"""The stated limits. Input past one is refused before it costs time or memory."""

MAX_OPS = 1_000_000
