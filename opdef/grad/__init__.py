"""Reverse-mode differentiation: GradOpMaker and the backward builder."""

from opdef.grad.grad_op_maker import ForwardOp, Gradients, GradOpMaker

__all__ = ["ForwardOp", "GradOpMaker", "Gradients"]
