"""Ops that read and write by computed positions, and ops whose sizes depend on values."""
