"""The commands that study a job: plan, compare and diagnose."""
