"""The Zarr layouts and the run folder; the only importer of zarr."""
