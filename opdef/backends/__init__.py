"""Kernels and devices beyond the portable reference ones. Importing this loads none of their libraries."""

from opdef.backends import cpu, gpu

__all__ = ["cpu", "gpu"]
