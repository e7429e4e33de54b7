"""The classifier and the regressor."""

# ruff: noqa: N803  # X is scikit-learn's name

from collections.abc import Callable
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from knndist.config.job import Ties, Vote
from knndist.errors import InputError
from knndist.estimators.base import Searcher
from knndist.estimators.blocks import in_memory, per_block
from knndist.rows.blocks import Array
from knndist.voting import votes

Weights: TypeAlias = Literal["uniform", "distance"] | Callable[[Array], Array] | None


class _Voter(MultiOutputMixin, Searcher):  # type: ignore[misc]
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: Ties = "shuffled",
    ) -> None:
        self.n_neighbors, self.weights, self.ties = n_neighbors, weights, ties
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs

    def _fit_targets(self, X: Any, y: Any, dtype: type | None) -> Array:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self._checked_weights()
        self._fit(X)
        targets: Array = check_array(in_memory(y), ensure_2d=False, dtype=dtype, input_name="y")
        if len(targets) != self.n_samples_fit_:
            raise InputError(
                f"X has {self.n_samples_fit_:,} rows, but y has {len(targets):,}. "
                "Give one for each row."
            )
        return targets

    def _checked_weights(self) -> Weights:
        if not (callable(self.weights) or self.weights in ("uniform", "distance", None)):
            raise InputError(
                f"weights = {self.weights!r}, but it should be 'uniform', 'distance' or a "
                "function of the distances."
            )
        if self.weights == "distance" and self.metric == "inner_product":
            raise InputError(
                "weights = 'distance' needs distances from 0, which inner_product does not give. "
                "Use 'uniform', or a function."
            )
        return self.weights


class KNeighborsClassifier(ClassifierMixin, _Voter):  # type: ignore[misc]
    """scikit-learn's classifier of this name, on knndist's exact search."""

    def fit(self, X: Any, y: Any) -> Self:
        labels = self._fit_targets(X, y, None)
        check_classification_targets(labels)
        self.outputs_2d_ = labels.ndim == 2 and labels.shape[1] > 1
        columns = labels.T if self.outputs_2d_ else [column_or_1d(labels, warn=True)]
        self._outputs = [np.unique(column, return_inverse=True) for column in columns]
        classes = [classes for classes, _ in self._outputs]
        self.classes_ = classes if self.outputs_2d_ else classes[0]
        return self

    def predict(self, X: Any) -> Any:
        """A tied vote goes to the lowest class. With X = None, rows are left out one by one."""
        found = self._nearest(X)
        shape = (0, len(self._outputs)) if self.outputs_2d_ else (0,)
        like = np.empty(shape, self._outputs[0][0].dtype)
        return per_block(_winners, found, self._checked_weights(), self._outputs, like=like)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote; for several outputs, a list of such tables."""
        found, weights = self._nearest(X), self._checked_weights()
        tables = [
            per_block(_shares, found, weights, output, like=np.empty((0, len(output[0]))))
            for output in self._outputs
        ]
        return tables if self.outputs_2d_ else tables[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        return _scored(accuracy_score, y, self.predict(X), sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Voter):  # type: ignore[misc]
    """scikit-learn's regressor of this name, on knndist's exact search."""

    def fit(self, X: Any, y: Any) -> Self:
        self._targets = self._fit_targets(X, y, float)
        return self

    def predict(self, X: Any) -> Any:
        """The neighbors' weighted mean. With X = None, rows are left out one by one."""
        found, weights = self._nearest(X), self._checked_weights()
        return per_block(_means, found, weights, self._targets, like=self._targets[:0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        return _scored(r2_score, y, self.predict(X), sample_weight)


Output: TypeAlias = tuple[Array, Array]
"""The classes, and each training row's place among them."""


def _weighed(found: Array, weights: Weights) -> Array:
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
    classes, places = output
    counted = votes.class_votes(places[found["row"]], _weighed(found, weights), len(classes))
    shares: Array = counted / counted.sum(axis=1, keepdims=True)
    return shares


def _winners(found: Array, weights: Weights, outputs: list[Output]) -> Array:
    columns = [output[0][_shares(found, weights, output).argmax(axis=1)] for output in outputs]
    return np.stack(columns, axis=1) if len(columns) > 1 else columns[0]


def _means(found: Array, weights: Weights, targets: Array) -> Array:
    weighed = _weighed(found, weights)
    columns = [
        votes.regress(column[found["row"]], weighed, found["distance"], Vote())[:, -1]
        for column in targets.reshape(len(targets), -1).T
    ]
    return np.stack(columns, axis=1).reshape(len(found), *targets.shape[1:])


def _scored(score: Callable[..., float], truth: Any, predicted: Any, weights: Any) -> float:
    """Handed a Dask array, scikit-learn would compute it several times."""
    return float(score(in_memory(truth), in_memory(predicted), sample_weight=in_memory(weights)))
