"""Compiled loops on arrays; the only importer of Numba."""
