"""A pytest plugin that puts knndist's estimators in the place of scikit-learn's."""

import sklearn.neighbors

from knndist import estimators


def pytest_configure():
    for name in estimators.__all__:
        setattr(sklearn.neighbors, name, getattr(estimators, name))
    # The functions kneighbors_graph and radius_neighbors_graph build this one.
    sklearn.neighbors._graph.NearestNeighbors = estimators.NearestNeighbors
