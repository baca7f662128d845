"""The update ops that `opdef.optim` appends to a program. Their formulas are PyTorch's."""
