"""Puts a backend where numba-cuda expects the CUDA driver. Numba's own compiler and arrays do the rest."""
