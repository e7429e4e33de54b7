"""Step 3: the blockwise random projection, and the distortion that it causes."""
