"""Labels, targets, weights and groups: the columns that are not features."""
