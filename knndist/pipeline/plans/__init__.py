"""What a job will take: its chunks, memory and time."""
