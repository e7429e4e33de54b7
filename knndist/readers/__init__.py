"""Users' files as batches of rows."""
