"""Rows that are read block by block: the types and helpers that every step shares."""
