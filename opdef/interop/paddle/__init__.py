"""Paddle's inference models: reading and writing them without Paddle."""
