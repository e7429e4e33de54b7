"""From neighbours to predictions and their scores."""
