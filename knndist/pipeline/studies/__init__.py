"""The compare and diagnose commands."""
