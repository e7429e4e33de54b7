"""Choosing k, the threshold and the scaling by leave-one-out on the training rows."""
