"""knndist report: a run's results as one HTML page, with its plots."""
