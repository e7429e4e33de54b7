"""Runs things: plans, clusters, and the stages of a job."""
