"""Layers that other formats have as single ops, built here from native ones. Each format's table adds its quirks."""
