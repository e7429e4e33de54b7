"""Step 5: from neighbors to predictions."""
