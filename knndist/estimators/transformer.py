"""Rows to their graph of neighbors, for estimators that take it precomputed."""

# ruff: noqa: N803  # X is scikit-learn's name

from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from knndist.config.job import Ties
from knndist.estimators.base import Searcher


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Searcher):  # type: ignore[misc]
    """scikit-learn's transformer of this name, on knndist's exact search."""

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: Ties = "first",
    ) -> None:
        self.mode, self.n_neighbors, self.ties = mode, n_neighbors, ties
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """Distances come with one neighbor more, since a training row is its own nearest."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
