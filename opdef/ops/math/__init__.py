"""Elementwise math, reductions and conversions."""
