"""The generated form of each op that has one. A module here is loaded when a plan first considers compiling."""

from opdef.backends.cpu.forms import elementwise, indexing, linalg, moving, random, reductions  # noqa: F401
