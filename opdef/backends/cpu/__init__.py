"""Tuned kernels for the host."""
