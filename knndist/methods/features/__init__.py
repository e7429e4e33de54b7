"""What is learnt from a training set, and how rows are encoded by it."""
