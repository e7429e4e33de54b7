"""Logistic models, and the tests of whether k-NN suits the data."""
