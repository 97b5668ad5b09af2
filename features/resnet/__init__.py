"""Bottleneck ResNets in int8, on Numba kernels, for CPUs that have AVX2 but no VNNI."""
