"""knndist plan: what a job will take."""
