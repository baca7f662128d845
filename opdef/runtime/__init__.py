"""Running programs: lowering, planning, the Executor and its Scope."""
