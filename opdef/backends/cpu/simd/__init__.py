"""Code that Numba compiles. Import these modules only inside a kernel that `repays_jit` has let through."""
