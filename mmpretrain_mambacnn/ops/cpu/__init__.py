"""Fused CPU kernels, compiled by numba."""
