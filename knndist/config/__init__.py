"""A job's settings: the keys of a job file, and their overrides from the command line."""
