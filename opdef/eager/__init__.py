"""Eager mode: tensors, the tape, views and in-place writes."""
