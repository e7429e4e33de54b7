"""Step 6: confusion counts, rates and curves, which add up across chunks."""
