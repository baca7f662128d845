"""Static graphs: programs, blocks, variables and operators."""
