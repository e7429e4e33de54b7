"""The model: all that is learned from a training set, and how it is fitted, saved and used."""
