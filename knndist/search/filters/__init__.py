"""Filters that rule out pairs which cannot be neighbors."""
