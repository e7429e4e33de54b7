"""Translates scikit-learn's `metric`, `p` and `metric_params` into one of knndist's metrics."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from knndist.errors import InputError
from knndist.estimators.weighted import mapped
from knndist.features.whitening import Whitening, whitening_matrix
from knndist.metrics import haversine
from knndist.metrics.points import Pairs, Points
from knndist.metrics.registry import ALIASES, EUCLIDEAN, PLAIN, Metric, minkowski
from knndist.rows.blocks import Array
from knndist.rows.dask_arrays import Source


def _squared_distances(queries: Points, block: Points, pairs: Pairs) -> Array:
    return EUCLIDEAN.distances(queries, block, pairs) ** 2


def _root_radius(width: int, squares: Array) -> Array:
    """Return the distances, with an allowance for the rounding and underflow of their squares."""
    return np.asarray(np.sqrt(squares) * (1 + 2.0**-50) + 2.0**-510)


_WITHOUT_PARAMETERS = PLAIN | {
    "sqeuclidean": Metric(_squared_distances, pruning_radius=_root_radius),
    # scikit-learn accepts angles of any size.
    "haversine": replace(PLAIN["haversine"], prepare=haversine.on_sphere),
}
_PARAMETERS: dict[str, set[str]] = {name: set() for name in _WITHOUT_PARAMETERS} | {
    "minkowski": {"p", "w"},
    "seuclidean": {"V"},
    "mahalanobis": {"V", "VI"},
}
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}

NAMES = {*_PARAMETERS, *ALIASES}
"""The metrics that have a fast path."""


def has_fast_path(metric: object, p: float | None, given: dict[str, Any]) -> bool:
    """Return whether knndist's own search serves this metric with these `metric_params`."""
    if not isinstance(metric, str) or metric not in NAMES:
        return False
    name = ALIASES.get(metric, metric)
    if name == "minkowski" and not (given.get("p", p) or 0) >= 1:
        return False
    return {key for key, value in given.items() if value is not None} <= _PARAMETERS[name]


def fast_metric(
    metric: str, p: float, given: dict[str, Any], train: Source
) -> tuple[str, dict[str, Any], Metric | None]:
    """Return scikit-learn's effective metric and its parameters, and the metric to search by.

    That is None if the parameters turn out to have no fast path.
    """
    name, used = ALIASES.get(metric, metric), dict(given)
    given = {key: value for key, value in given.items() if value is not None}
    if name == "minkowski":
        p = given.get("p", p)
        if "w" not in given and p in _NAMED_POWERS:
            return _NAMED_POWERS[p], {}, minkowski(p)
        return name, {"p": p, "w": given.get("w")}, _minkowski(p, given, train)
    if name == "seuclidean":
        return metric, used, _standardized(given, train)
    if name == "mahalanobis":
        return metric, used, _mahalanobis(given, train)
    return metric, used, _WITHOUT_PARAMETERS[name]


def _standardized(given: dict[str, Any], train: Source) -> Metric:
    variances = _numbers(given, "V", train.shape[1:])
    if not (variances > 0).all():
        raise InputError("metric_params['V'] has a variance of 0 or less. Drop that column.")
    return mapped(EUCLIDEAN, train, variances**-0.5)


def _minkowski(p: float, given: dict[str, Any], train: Source) -> Metric:
    if "w" not in given:
        return minkowski(p)
    weights = _numbers(given, "w", train.shape[1:])
    if (weights < 0).any():
        raise InputError("metric_params['w'] has a negative weight. Give weights of 0 or more.")
    factors = np.where(weights > 0, weights ** (1 / p), 0)
    return mapped(minkowski(p), train, factors)


def _mahalanobis(given: dict[str, Any], train: Source) -> Metric | None:
    """Whiten the rows. With WWᵀ = C⁺, that is by W if C is `V`, and by CW if C is `VI`."""
    key = "V" if "V" in given and "VI" not in given else "VI"
    matrix = _numbers(given, key, train.shape[1:] * 2)
    units = np.sqrt(np.abs(matrix.diagonal()))
    units[units == 0] = 1
    matrix = (matrix + matrix.T) / 2 / np.outer(units, units)
    if np.linalg.eigvalsh(matrix)[0] < -1e-6:
        warnings.warn(
            f"metric_params[{key!r}] has a negative eigenvalue, so distances may be NaN. If it is "
            "the inverse of a singular covariance, give that covariance as 'V'.",
            stacklevel=2,
        )
        return None
    # whitening_matrix takes sums of products. These are those of two rows with this covariance.
    root = whitening_matrix(block_diag(2, matrix))
    if key == "V":
        return mapped(EUCLIDEAN, train, 1 / units, Whitening.by(root))
    return mapped(EUCLIDEAN, train, units, Whitening.by(matrix @ root))


def _numbers(given: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    values = np.asarray(given.get(key, np.nan), float)
    if values.shape != shape or not np.isfinite(values).all():
        raise InputError(f"metric_params needs {key!r}: finite numbers, in the shape {shape}.")
    return values
