"""Eager mode: tensors, the tape, views and in-place writes."""

from opdef.eager import gradients as _gradients  # noqa: F401  (registers itself with `opdef.gradients`)
