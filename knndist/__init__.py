"""Exact k-nearest-neighbour classification on Dask and Zarr."""
