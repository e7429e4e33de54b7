"""Lazy Dask arrays. Nothing here computes."""
