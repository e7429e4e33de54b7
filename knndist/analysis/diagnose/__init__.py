"""knndist diagnose: whether distances suit the data."""
