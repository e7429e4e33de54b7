"""Indexes a block of dense rows, so that a search skips most pairs without losing a neighbor."""
