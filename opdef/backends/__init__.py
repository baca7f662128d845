"""Kernels and devices beyond the portable reference ones. Importing this loads none of their libraries."""

from opdef.backends import cpu, dask, gpu

__all__ = ["cpu", "dask", "gpu"]
