"""The registry of metrics: each one's exact distance, its bound, and what it can be used with.

To add a metric that reuses a bound, add an entry to REGISTRY.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from knndist.errors import InputError
from knndist.kernels import sums
from knndist.metrics import bounds, haversine
from knndist.metrics.exact import pair_sums, row_sums
from knndist.metrics.points import Pairs, Points
from knndist.rows.blocks import Array, Block

FilterKind = Literal["euclidean", "manhattan", "product", "jaccard", "hamming"]

_SAFE = 2.0**400


def _unweighted(rows: Block) -> Points:
    return Points(rows, np.ones(rows.shape[0]))


def _plain_radius(width: int, distances: Array) -> Array:
    # A subnormal distance is rounded coarsely.
    return distances + 2.0**-1074


@dataclass(frozen=True)
class Metric:
    """All that the search needs to know about a distance."""

    distances: Callable[[Points, Points, Pairs], Array]
    """Returns the exact distance of each pair of a query and a row of the block."""

    prepare: Callable[[Block], Points] = _unweighted
    bound: bounds.Bound = bounds.L2
    pruning_radius: Callable[[int, Array], Array] = _plain_radius
    """Given the width and distances, returns the most that the bound's quantity can be."""

    filter_kind: FilterKind | None = "euclidean"
    """Which family of kernels computes the products that the bound needs, if any can."""

    @property
    def bounds_euclidean(self) -> bool:
        """Whether the pruning radius also bounds the Euclidean distance between the points."""
        return self.filter_kind in ("euclidean", "manhattan")


def _summed(kind: int, queries: Points, block: Points, pairs: Pairs, p: float = 0.0) -> Array:
    return pair_sums(kind, queries.rows, block.rows, pairs, p)


def _values(rows: Block) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.data


def _rescale_extreme_rows(rows: Block) -> Block:
    """Scale rows of extreme size by a power of two, which changes no digit of a cosine."""
    if rows.dtype != np.float64 or not _values(rows).size:
        return rows
    if isinstance(rows, np.ndarray):
        largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    else:
        largest = abs(rows).max(axis=1).toarray().ravel()
    _, exponents = np.frexp(largest)
    shifts = np.where(np.abs(exponents) > 150, -exponents, 0)
    if not shifts.any():
        return rows
    if isinstance(rows, np.ndarray):
        return np.ldexp(rows, shifts[:, None])
    scaled = np.ldexp(rows.data, np.repeat(shifts, np.diff(rows.indptr)))
    return type(rows)((scaled, rows.indices, rows.indptr), shape=rows.shape)


def _unit_rows(rows: Block) -> Points:
    rows = _rescale_extreme_rows(rows)
    squares = row_sums(sums.PRODUCTS, rows)
    return Points(rows, 1 / np.sqrt(np.where(squares > 0, squares, 1)), squares)


def _cosine(queries: Points, block: Points, pairs: Pairs) -> Array:
    dots = _summed(sums.PRODUCTS, queries, block, pairs)
    squares = queries.squares[pairs[0]] * block.squares[pairs[1]]
    distances: Array = np.clip(1 - dots / np.sqrt(np.where(squares > 0, squares, 1)), 0, 2)
    return distances


def _cosine_radius(width: int, distances: Array) -> Array:
    """Between unit rows ‖q − x‖² = 2 d. The allowance covers float64's rounding on both sides."""
    chords: Array = np.sqrt(2 * distances + (width + 16) * 2.0**-48)
    return chords


def _centered_unit_rows(rows: Block) -> Points:
    """Subtract each row's mean. Subtracting its first value first makes a constant row zero."""
    if not isinstance(rows, np.ndarray):
        raise InputError("correlation would make sparse rows dense. Use cosine, or dense input.")
    rows = _rescale_extreme_rows(rows)
    shifted = np.subtract(rows, rows[:, :1], dtype=np.float64)
    shifted -= (row_sums(sums.SUM, shifted) / rows.shape[1])[:, None]
    return _unit_rows(shifted)


def _refuse_huge_values(rows: Block) -> Points:
    if rows.dtype == np.float64 and np.abs(_values(rows)).max(initial=0) > _SAFE:
        raise InputError(
            f"inner products of values above {_SAFE:.0e} can overflow. Scale them down."
        )
    return _unweighted(rows)


def _less_product(start: float, queries: Points, block: Points, pairs: Pairs) -> Array:
    return start - _summed(sums.PRODUCTS, queries, block, pairs)


def _product_radius(start: float, width: int, distances: Array) -> Array:
    """Allow for the rounding of `start` − q·x, and for terms that underflowed."""
    return distances - start + (start * 2.0**-50 + width * 2.0**-1070)


def _as_sets(rows: Block) -> Points:
    sets = (rows != 0).astype(np.uint8 if isinstance(rows, np.ndarray) else np.float32)
    return _unweighted(sets)._replace(squares=np.asarray(sets.sum(axis=1), float))


def _jaccard(queries: Points, block: Points, pairs: Pairs) -> Array:
    common = _summed(sums.PRODUCTS, queries, block, pairs)
    either = queries.squares[pairs[0]] + block.squares[pairs[1]] - common
    distances: Array = (either - common) / np.maximum(either, 1)
    return distances


def _hamming(queries: Points, block: Points, pairs: Pairs) -> Array:
    distances: Array = _summed(sums.MISMATCHES, queries, block, pairs) / queries.rows.shape[1]
    return distances


def _hamming_radius(width: int, distances: Array) -> Array:
    """The bits kernel counts columns in which just one row is zero, and all of those differ."""
    pruning_radius: Array = np.sqrt(distances * width)
    return pruning_radius


def _mean_difference(columns: int, queries: Points, block: Points, pairs: Pairs) -> Array:
    return _summed(sums.MANHATTAN, queries, block, pairs) / columns


def _scaled_radius(factor: float, power: float, width: int, distances: Array) -> Array:
    pruning_radius: Array = _plain_radius(width, distances) * (factor * width**power)
    return pruning_radius


def manhattan(columns: int = 1) -> Metric:
    """Return the L1 distance divided by `columns`, which on its embedding is Gower's distance."""
    pruning_radius = partial(_scaled_radius, columns, 0)
    return Metric(
        partial(_mean_difference, columns),
        bound=bounds.L1,
        pruning_radius=pruning_radius,
        filter_kind="manhattan",
    )


def less_product(start: float) -> Metric:
    """Return the metric `start` − q·x, under which the largest product is the nearest."""
    pruning_radius = partial(_product_radius, start)
    return Metric(
        partial(_less_product, start),
        _refuse_huge_values,
        bounds.NEGATIVE_PRODUCT,
        pruning_radius,
        "product",
    )


def minkowski(p: float) -> Metric:
    """Return the Lp metric. ‖v‖₂ ≤ ‖v‖ₚ · width^(½ − 1/p) for p ≥ 2, and ‖v‖₂ ≤ ‖v‖ₚ below."""
    if p in (1, 2):
        return EUCLIDEAN if p == 2 else manhattan()
    distances = partial(_summed, sums.CHEBYSHEV if p == np.inf else sums.MINKOWSKI, p=float(p))
    return Metric(distances, pruning_radius=partial(_scaled_radius, 1, max(0, 1 / 2 - 1 / p)))


EUCLIDEAN = Metric(partial(_summed, sums.EUCLIDEAN))
COSINE = Metric(_cosine, _unit_rows, pruning_radius=_cosine_radius)


@dataclass(frozen=True)
class MetricSpec:
    """One entry of the registry. Code elsewhere asks these fields, and never compares names."""

    metric: Metric | None = None
    """The distance on the rows as they are. It is None if the metric is learned."""

    with_power: Callable[[float], Metric] | None = None
    """Builds the distance from `search.p`, for a metric that takes that parameter."""

    aliases: tuple[str, ...] = ()
    """Other names for it, such as those of scikit-learn."""

    encoding: str | None = None
    """The name of its own way to encode a table, which replaces the one-hot encoding."""

    needs_labels: bool = False
    is_distance: bool = True
    """Whether it is never negative and is zero between equal rows."""

    is_scale_free: bool = False
    """Whether it scales the columns itself, so that their units do not matter."""

    disjoint_distance: float = np.inf
    """The distance between two rows that have no nonzero column in common, if that is fixed."""

    compares_sets: bool = False
    """Whether it sees only which values are nonzero."""

    allows_scaling: bool = True
    allows_sparse: bool = True
    allows_projection: bool = False
    prepared_size: int = 0
    """The bytes for each value, if the search makes a prepared copy of each block."""

    filters_dense: bool = False
    filters_sparse: bool = False
    """Whether every CPU has a filter for such rows, so that the search is known to be fast."""

    @property
    def is_learned(self) -> bool:
        """Whether the distance depends on the training set."""
        return self.metric is None


_filtered = partial(MetricSpec, filters_dense=True, filters_sparse=True)

REGISTRY = {
    "euclidean": _filtered(EUCLIDEAN, aliases=("l2",), allows_projection=True),
    "cosine": _filtered(COSINE, disjoint_distance=1.0, allows_projection=True),
    "correlation": MetricSpec(
        replace(COSINE, prepare=_centered_unit_rows),
        allows_sparse=False,
        prepared_size=8,
        filters_dense=True,
    ),
    "inner_product": _filtered(less_product(0.0), is_distance=False, allows_projection=True),
    "manhattan": MetricSpec(manhattan(), aliases=("l1", "cityblock")),
    "chebyshev": MetricSpec(minkowski(np.inf), aliases=("infinity",)),
    "minkowski": MetricSpec(EUCLIDEAN, with_power=minkowski, aliases=("p",)),
    "hamming": MetricSpec(
        Metric(_hamming, pruning_radius=_hamming_radius, filter_kind="hamming"), encoding="hamming"
    ),
    "jaccard": _filtered(
        Metric(_jaccard, _as_sets, bounds.JACCARD, filter_kind="jaccard"),
        aliases=("tanimoto",),
        compares_sets=True,
        disjoint_distance=1.0,
        allows_scaling=False,
        prepared_size=2,
    ),
    "haversine": MetricSpec(
        Metric(
            haversine.distances, haversine.checked_on_sphere, pruning_radius=haversine.chord_radius
        ),
        allows_scaling=False,
        allows_sparse=False,
        prepared_size=12,
        filters_dense=True,
    ),
    "mahalanobis": MetricSpec(
        encoding="mahalanobis", is_scale_free=True, allows_sparse=False, filters_dense=True
    ),
    "gower": MetricSpec(encoding="gower", is_scale_free=True, allows_sparse=False),
    "hvdm": MetricSpec(
        encoding="hvdm",
        needs_labels=True,
        is_scale_free=True,
        allows_sparse=False,
        filters_dense=True,
    ),
    "optimal": MetricSpec(
        encoding="optimal", needs_labels=True, is_distance=False, allows_sparse=False
    ),
}

ALIASES = {alias: name for name, spec in REGISTRY.items() for alias in spec.aliases}

PLAIN = {
    name: spec.metric for name, spec in REGISTRY.items() if spec.metric and not spec.with_power
}
"""The metrics that learn nothing and take no parameter."""


def named(name: str, p: float | None = None) -> Metric:
    """Return the metric of this name, which must be one that learns nothing."""
    spec = REGISTRY[name]
    if spec.metric is None:
        raise InputError(f"{name} is learned from the training set, which only knndist.run does.")
    return spec.with_power(p) if spec.with_power and p else spec.metric
