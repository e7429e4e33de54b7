"""Chunk sizes, memory and time, worked out from shapes alone."""
