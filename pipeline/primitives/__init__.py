"""The few hot operations that have a Numba form and a CUDA form beside their portable definition."""
