"""Step 4: the exact top-k of each chunk pair, and the tree that merges them."""
