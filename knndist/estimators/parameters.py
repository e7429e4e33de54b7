"""scikit-learn's parameters, checked and put in our terms."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag

from knndist.config.job import Count, Section, Ties
from knndist.errors import InputError, quoted_list
from knndist.estimators.weighted import mapped
from knndist.features.whitening import Whitening, whitening_matrix
from knndist.metrics import registry as metrics
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array
from knndist.rows.dask_arrays import Source

_ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_TAKES: dict[str, tuple[str, ...]] = dict.fromkeys(metrics.PLAIN, ()) | {
    "minkowski": ("p", "w"),
    "sqeuclidean": (),
    "seuclidean": ("V",),
    "mahalanobis": ("V", "VI"),
    "precomputed": (),
}
"""Each metric's metric_params."""

_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


class Parameters(Section, frozen=True, extra="ignore"):
    """`algorithm` and `leaf_size` choose among ways to the same neighbors, so they do nothing."""

    n_neighbors: Count
    algorithm: Literal["auto", "ball_tree", "kd_tree", "brute"]
    leaf_size: Count
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    ties: Ties
    mode: Literal["distance", "connectivity"] = "distance"


class _Power(Section, frozen=True):
    p: Annotated[float, Field(ge=1, allow_inf_nan=True)]


class Space(NamedTuple):
    """How rows are compared."""

    name: str
    metric: Metric
    power: int = 1
    """Applied to the distances afterwards, since it changes no order."""


def space_of(metric: object, p: object, given: dict[str, Any], train: Source) -> Space:
    name = _ALIASES.get(metric, metric) if isinstance(metric, str) else None
    if name is None or name not in _TAKES:
        raise InputError(
            f"metric = {metric!r} is not one that knndist has. Use one of "
            f"{quoted_list(sorted(_TAKES), len(_TAKES))}."
        )
    given = {key: value for key, value in given.items() if value is not None}
    for key in given.keys() - _TAKES[name]:
        raise InputError(f"metric_params has {key!r}, which {name} does not take. Drop it.")
    if name == "minkowski":
        return _minkowski(_Power.checked({"p": given.get("p", p)}).p, given, train)
    if name == "seuclidean":
        variances = _numbers(given, "V", train.shape[1:])
        if not (variances > 0).all():
            raise InputError("metric_params['V'] has a variance of 0 or less. Drop that column.")
        return Space(name, mapped(metrics.EUCLIDEAN, train, variances**-0.5))
    if name == "mahalanobis":
        return Space(name, _mahalanobis(given, train))
    return Space(name, metrics.PLAIN.get(name, metrics.EUCLIDEAN), 1 + (name == "sqeuclidean"))


def _minkowski(p: float, given: dict[str, Any], train: Source) -> Space:
    if "w" not in given:
        return Space(_POWERS.get(p, "minkowski"), metrics.minkowski(p))
    weights = _numbers(given, "w", train.shape[1:])
    if (weights < 0).any():
        raise InputError("metric_params['w'] has a negative weight. Give weights of 0 or more.")
    factors = np.where(weights > 0, weights ** (1 / p), 0)
    return Space("minkowski", mapped(metrics.minkowski(p), train, factors))


def _mahalanobis(given: dict[str, Any], train: Source) -> Metric:
    """If WWᵀ = C⁺, then W serves the covariance C, and CW the inverse covariance C."""
    key = "V" if "V" in given and "VI" not in given else "VI"
    matrix = _numbers(given, key, train.shape[1:] * 2)
    units = np.sqrt(np.abs(matrix.diagonal()))
    units[units == 0] = 1
    matrix = (matrix + matrix.T) / 2 / np.outer(units, units)
    if np.linalg.eigvalsh(matrix)[0] < -1e-6:
        raise InputError(
            f"metric_params[{key!r}] has a negative eigenvalue, so it gives no distance. If it is "
            "the inverse of a singular covariance, give that covariance as 'V'."
        )
    root = whitening_matrix(block_diag(2, matrix))  # the sums of two rows whose covariance it is
    if key == "V":
        return mapped(metrics.EUCLIDEAN, train, 1 / units, Whitening.by(root))
    return mapped(metrics.EUCLIDEAN, train, units, Whitening.by(matrix @ root))


def _numbers(given: dict[str, Any], key: str, shape: tuple[int, ...]) -> Array:
    values = np.asarray(given.get(key, np.nan), float)
    if values.shape != shape or not np.isfinite(values).all():
        raise InputError(f"metric_params needs {key!r}: finite numbers, in the shape {shape}.")
    return values
