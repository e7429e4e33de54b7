"""The classifiers and the regressors."""

# ruff: noqa: N803  # X is scikit-learn's name.

from collections.abc import Callable
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from sklearn import neighbors
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from knndist.config.job import Ties, Vote
from knndist.errors import InputError
from knndist.estimators.base import (
    ExactSearch,
    KNeighborsSearch,
    RadiusSearch,
    with_knndist_parameters,
)
from knndist.estimators.blocks import in_memory, per_block
from knndist.metrics.registry import REGISTRY
from knndist.rows.blocks import Array
from knndist.voting import votes

Weights: TypeAlias = Literal["uniform", "distance"] | Callable[[Array], Array] | None


class _Predictor(ExactSearch):
    def fit(self, X: Any, y: Any) -> Self:
        """Keep the training rows X, which may stay out of memory, and read their targets y."""
        spec = REGISTRY.get(self.metric) if isinstance(self.metric, str) else None
        if spec and not spec.is_distance and self.weights == "distance":
            raise InputError(
                f"weights = 'distance' needs distances from 0, which {self.metric} does not give. "
                "Use 'uniform', or a function."
            )
        super().fit(X, y)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or a regressor's R². With X = None, it is leave-one-out."""
        score = accuracy_score if is_classifier(self) else r2_score
        # scikit-learn would compute a Dask array several times.
        truth, predicted, weights = map(in_memory, (y, self.predict(X), sample_weight))
        return float(score(truth, predicted, sample_weight=weights))


class _KNeighborsPredictor(_Predictor, KNeighborsSearch):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: Ties = "shuffled",
    ) -> None:
        super().__init__(
            n_neighbors, weights=weights, algorithm=algorithm, leaf_size=leaf_size, p=p,
            metric=metric, metric_params=metric_params, n_jobs=n_jobs,
        )  # fmt: skip
        self.ties = ties


@with_knndist_parameters
class KNeighborsClassifier(_KNeighborsPredictor, neighbors.KNeighborsClassifier):  # type: ignore[misc]
    """Classify each row by the vote of its nearest training rows.

    Parameters
    ----------
    weights : {"uniform", "distance"} or callable, default="uniform"
        The weight of each vote. A callable maps an array of distances to one of weights.
    ties : {"first", "shuffled", "random"}, default="shuffled"
        The order of training rows at equal distances. The default keeps a training set that is
        sorted by class from biasing the vote.
    n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from knndist import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist(), model.predict_proba([[0.5]]).round(2).tolist()
    (['a'], [[0.67, 0.33]])
    """

    def predict(self, X: Any) -> Any:
        """Return each row's class. A tied vote goes to the lowest. X = None is leave-one-out."""
        found, outputs = self._nearest(X), self._outputs()
        like = np.empty((0, *self._targets.shape[1:]), outputs[0][0].dtype)
        return per_block(_winners, found, self.weights, outputs, like=like)

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote. For several outputs, return a list of those."""
        found = self._nearest(X)
        tables = [
            per_block(_shares, found, self.weights, output, like=np.empty((0, len(output[0]))))
            for output in self._outputs()
        ]
        return tables if self.outputs_2d_ else tables[0]

    def _outputs(self) -> list["Output"]:
        if self.outputs_2d_:
            return list(zip(self.classes_, self._targets.T, strict=True))
        return [(self.classes_, self._targets)]


@with_knndist_parameters
class KNeighborsRegressor(_KNeighborsPredictor, neighbors.KNeighborsRegressor):  # type: ignore[misc]
    """Predict the weighted mean of the targets of each row's nearest training rows.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, ties
        As for `KNeighborsClassifier`.

    Examples
    --------
    >>> from knndist import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.5]])
    array([15.])
    """

    def predict(self, X: Any) -> Any:
        """Return each row's weighted mean. X = None is leave-one-out."""
        found, targets = self._nearest(X), self._targets.astype(float, copy=False)
        return per_block(_means, found, self.weights, targets, like=targets[:0])


@with_knndist_parameters
class RadiusNeighborsClassifier(_Predictor, RadiusSearch, neighbors.RadiusNeighborsClassifier):  # type: ignore[misc]
    """Classify each row by the vote of the training rows within a radius.

    Parameters
    ----------
    weights : {"uniform", "distance"} or callable, default="uniform"
    outlier_label : label or "most_frequent", optional
        The prediction for a row with no neighbor. By default, such a row is an error.
    radius, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from knndist import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(1.0, outlier_label="b")
    >>> model.fit([[0], [1], [9]], ["a", "a", "b"]).predict([[0.5], [5]]).tolist()
    ['a', 'b']
    """

    # Under "brute", scikit-learn's vote would run a search of its own.
    _reported_method = "knndist"

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote. For several outputs, return a list of those."""
        return super().predict_proba(in_memory(X))


@with_knndist_parameters
class RadiusNeighborsRegressor(_Predictor, RadiusSearch, neighbors.RadiusNeighborsRegressor):  # type: ignore[misc]
    """Predict the weighted mean of the targets within a radius, or NaN if there are none.

    Parameters
    ----------
    weights : {"uniform", "distance"} or callable, default="uniform"
    radius, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`.

    Examples
    --------
    >>> from knndist import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(1.0).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.5]])
    array([15.])
    """


Output: TypeAlias = tuple[Array, Array]
"""The classes of one output, and each training row's index among them."""


def _vote_weights(found: Array, weights: Weights) -> Array:
    if not callable(weights):
        return votes.weigh(found["distance"], Vote(weights=weights or "uniform"))
    given = np.asarray(weights(found["distance"].copy()), float)
    if given.shape != found.shape or not (np.isfinite(given).all() and given.any(axis=1).all()):
        raise InputError(
            "the function in weights must return a finite weight for each distance, and not 0 for "
            "all the neighbors of a row."
        )
    return given


def _shares(found: Array, weights: Weights, output: Output) -> Array:
    classes, codes = output
    return votes.probabilities(codes[found["row"]], _vote_weights(found, weights), len(classes))


def _winners(found: Array, weights: Weights, outputs: list[Output]) -> Array:
    columns = [output[0][_shares(found, weights, output).argmax(axis=1)] for output in outputs]
    return np.stack(columns, axis=1) if len(columns) > 1 else columns[0]


def _means(found: Array, weights: Weights, targets: Array) -> Array:
    vote_weights = _vote_weights(found, weights)
    columns = [
        votes.regress(column[found["row"]], vote_weights, found["distance"], Vote())[:, -1]
        for column in targets.reshape(len(targets), -1).T
    ]
    return np.stack(columns, axis=1).reshape(len(found), *targets.shape[1:])
