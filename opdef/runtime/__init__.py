"""Running programs: lowering, planning, the Executor and its Scope."""

from opdef.runtime import bodies as _bodies  # noqa: F401  (lets kernels run the bodies of their nodes)
