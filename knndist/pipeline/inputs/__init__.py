"""From a job's sources to labelled rows that can be compared."""
