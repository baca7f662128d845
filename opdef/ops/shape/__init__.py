"""Ops that move elements or view them differently, without computing on them."""
