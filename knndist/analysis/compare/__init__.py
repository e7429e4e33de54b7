"""knndist compare: k-NN beside logistic models."""
