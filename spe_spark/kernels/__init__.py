"""Arithmetic on arrays, in NumPy and Numba. Nothing here knows of Spark."""
