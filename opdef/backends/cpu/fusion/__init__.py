"""Fused groups: one evaluator per float dtype, compiled once, reads any group as a tape of instructions."""
