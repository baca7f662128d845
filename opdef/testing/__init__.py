"""`check_op`: tests an op from its declaration alone."""

from opdef.ops.linalg.invariants import projectors, unordered
from opdef.testing.checker import check_op
from opdef.testing.report import CheckError, Failure, Report

__all__ = ["CheckError", "Failure", "Report", "check_op", "projectors", "unordered"]
