"""What the report shows, gathered from a run."""
