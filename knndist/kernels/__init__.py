"""Compiled loops on arrays. This is the only package that imports Numba."""
