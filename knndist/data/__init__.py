"""Step 1: users' files are read into Zarr stores, with their schema and labels."""
