"""A job's stages in order, and what its folder may reuse."""
