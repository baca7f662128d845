"""Loops and branches: ops that hold bodies. Users call them through `opdef.scan` and its like."""
