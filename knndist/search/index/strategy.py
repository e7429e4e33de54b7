"""Decides from a sample of a block whether to index it, and how. No choice changes a result.

The costs are nanoseconds on one AVX2 core. Only their ratios matter, and those are alike elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from knndist.kernels import centering
from knndist.metrics.points import CenterAndScale, Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array
from knndist.search.cells import Cells
from knndist.search.filters import backends
from knndist.search.filters.backends import Kernel
from knndist.search.index.principal import PrincipalProjection, mixed, principal_directions

_FEWEST_QUERIES, _LEAST_COST = 500, 2e7
"""Below either of these, the sample alone would cost more than an index could save."""

_FEW_ROWS = 2500
"""With so few rows, most time goes to scoring, which an index saves even if it skips nothing."""

_PROBES, _PROBE_CELLS, _PROBE_ROWS = 48, 32, 4096
_PREFIXES = (16, 24, 32, 48, 64, 96, 128, 160, 192)
_MOST_WIDTH = 4096
_CELL_ROWS, _LEAF_CELLS, _FLAT_CELLS = 160, 100, 2048
_STRONG, _USELESS = 0.25, 0.97
"""Shares of the pairs that the probe's cells leave. A second level pays only below the first."""


class Strategy(NamedTuple):
    """How an index is built."""

    kernel: Kernel
    cell_rows: int
    """About how many rows a cell of the lowest level has."""

    leaf_cells: int
    """About how many cells a leaf has."""

    levels: int
    projection: PrincipalProjection | None = None
    rechecks: bool = False
    """Whether the projection's candidates are checked on full-width bytes before scoring."""


def choose_strategy(
    points: Points, eligible: Array, metric: Metric, k: int, queries: int, *, is_reused: bool
) -> Strategy | None:
    """Return how to index the eligible points for so many queries, or None if it would not pay."""
    rows, width = len(eligible), points.rows.shape[1]
    scan_cost = queries * (rows * _pair_cost(width) + 8 * k * _scoring_cost(points))
    is_small = queries < _FEWEST_QUERIES or scan_cost < _LEAST_COST
    if is_small or width > _MOST_WIDTH or rows < max(2 * k, 2 * _PROBES):
        return None
    size = max(
        512, min(rows // k + _PROBE_ROWS, rows * queries // 25_000, (1 << 23) // width, 16_384)
    )
    with np.errstate(all="ignore"):
        sample = _Sample(points, eligible, min(size, rows), metric, k)
        if not sample.is_usable:
            return None
        share, residuals = sample.probe_cells()
        cell_rows = max(_CELL_ROWS, 4 * k)
        if share < _STRONG:
            cells = min(rows / cell_rows, queries / 6)
            levels = 1 + math.ceil(math.log(max(1, cells / 2 / _LEAF_CELLS), 400))
        elif share < _USELESS:
            cells, levels = min(rows / cell_rows, queries / 50, _FLAT_CELLS), 1
        else:
            cells, levels = 1, 1
        # The exponent fits real data, on which more cells gain more where few gain much.
        pairs = rows * min(1, share * (_PROBE_CELLS / cells) ** (0.6 * (1 - share)))
        row_cost = 1 + min(cells, _LEAF_CELLS if levels > 1 else cells) / 22
        projection, rechecks = sample.choose_projection(pairs, rows, queries, row_cost)
        if pairs > 0.8 * rows and not projection and rows > _FEW_ROWS and not is_reused:
            return None
        leaf_cells = _LEAF_CELLS if levels > 1 else _FLAT_CELLS
        kernel = sample.choose_kernel(sample.probes, pairs)
        if kernel is backends.FLOAT and share < _STRONG:
            # Each leaf has a center of its own, and near that the codes may be fine enough.
            levels, leaf_cells = max(levels, 2), min(_LEAF_CELLS, math.ceil(cells / _PROBE_CELLS))
            kernel = sample.choose_kernel(residuals, pairs)
    cell_rows = math.ceil(rows / max(1, cells))
    return Strategy(kernel, cell_rows, leaf_cells, levels, projection, rechecks)


def _pair_cost(width: int, kernel: Kernel | None = None) -> float:
    return 0.3 + width / (32 if kernel is backends.FLOAT else 100)


def _scoring_cost(points: Points, itemsize: int = 0) -> float:
    return 25 + int(points.rows.shape[1]) * (
        0.04 if (itemsize or points.rows.itemsize) == 1 else 0.3
    )


def _squared_distances(left: Array, right: Array) -> Array:
    distances: Array = (-2 * left) @ right.T
    distances += np.einsum("ij,ij->i", right, right)
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    return distances


def _unweighted(rows: Array) -> Points:
    return Points(rows, np.ones(len(rows)))


class _Sample:
    """Scaled rows of a block. A few more of them, the probes, stand in for the queries."""

    def __init__(self, points: Points, eligible: Array, size: int, metric: Metric, k: int) -> None:
        chosen = np.random.default_rng(0).choice(eligible, size, replace=False)
        self._points, self._transform = points, CenterAndScale.fit(points, points, centered=True)
        rows = centering.center_and_scale(points.rows, chosen, points.weights, *self._transform)
        # Outliers would determine the principal directions.
        if not (is_ordinary := centering.squared_norms(rows) < 1e4 * rows.shape[1]).all():
            chosen, rows = chosen[is_ordinary], rows[is_ordinary]
        self.probes, self._rows = rows[:_PROBES], rows[_PROBES:]
        self.is_usable = len(self._rows) >= _PROBE_CELLS
        if not self.is_usable:
            return
        # The k-th neighbor in the block is about as far as this one in the sample, or nearer.
        rank = max(1, k * len(self._rows) // len(eligible))
        self._distances = _squared_distances(self.probes, self._rows)
        if rank == 1:
            nearest = self._distances.argmin(axis=1)
        else:
            nearest = np.argpartition(self._distances, rank - 1, axis=1)[:, rank - 1]
        pairs = np.array([chosen[:_PROBES], chosen[_PROBES:][nearest]], np.int32)
        radii = metric.pruning_radius(rows.shape[1], metric.distances(points, points, pairs))
        self._radii, self._weight = radii[:, None] * self._transform.scale, k / rank

    def _candidates(self, squared_distances: Array, radii: Array) -> float:
        """Estimate how many of the block's rows pass a filter, for one query."""
        within = squared_distances <= (radii**2).astype(np.float32)
        return float(self._weight * np.count_nonzero(within) / _PROBES)

    def probe_cells(self) -> tuple[float, Array]:
        """Return the share of pairs that a few cells leave, and each probe less its center."""
        rows = _unweighted(self._rows[:_PROBE_ROWS])
        cells = Cells.fit(rows, min(_PROBE_CELLS, len(rows.weights) // 100 + 1))
        labels, margins = cells.assign(rows)
        homes, bounds = cells.bounds(margins).lower_bounds(_unweighted(self.probes))
        share = (bounds <= self._radii).mean(axis=0)[labels].mean()
        centers = cells.centers[homes] / cells.transform.scale + cells.transform.center
        return float(share), self.probes - centers

    def choose_projection(
        self, pairs: float, rows: int, queries: int, row_cost: float
    ) -> tuple[PrincipalProjection | None, bool]:
        """Return the cheapest projection, if one pays, and whether to recheck its candidates.

        Each query meets `pairs` rows, and each value costs `row_cost` to assign and quantize.
        """
        width, scoring = self._rows.shape[1], _scoring_cost(self._points)
        prefixes = [prefix for prefix in _PREFIXES if 2 * prefix <= width]
        whole = queries * (
            pairs * _pair_cost(width) + scoring * self._candidates(self._distances, self._radii)
        )
        whole += (rows + queries) * width * row_cost
        fitted = int(min(len(self._rows), 4096, whole / 20 / (width * 40)))
        if not prefixes or fitted < 4 * prefixes[-1] or self._is_isotropic():
            return None, False
        directions = principal_directions(self._rows[-fitted:], min(width, prefixes[-1] + 32))
        tried = self._rows[: max(_PROBE_ROWS, len(self._rows) // 4)]
        probes, turned = self.probes @ directions, tried @ directions
        rechecks = scoring > 2 * _scoring_cost(self._points, itemsize=1)
        candidate_cost = _scoring_cost(self._points, itemsize=1) if rechecks else scoring

        def cost(prefix: int) -> float:
            distances = _squared_distances(probes[:, :prefix], turned[:, :prefix])
            # The radii shrink only as the search goes on, and quantizing widens them.
            candidates = (
                2 * self._candidates(distances, 1.04 * self._radii) * len(self._rows) / len(tried)
            )
            projecting = (rows + queries) * (
                width * (0.6 + rechecks + prefix / 28) + prefix * row_cost
            )
            filtering: float = pairs * _pair_cost(prefix) + candidates * candidate_cost
            return float(projecting + queries * filtering)

        least, prefix = min((cost(prefix), prefix) for prefix in prefixes)
        if least > 0.85 * whole:
            return None, False
        return PrincipalProjection(self._transform, mixed(directions[:, :prefix])), rechecks

    def _is_isotropic(self) -> bool:
        """Return whether the variance is spread over more than a quarter of the directions."""
        rows = self._rows[:128]
        squares = (rows @ rows.T) ** 2
        apart = (squares.sum() - squares.trace()) / (len(rows) - 1)
        return not apart * rows.shape[1] > 4 * squares.trace()

    def choose_kernel(self, centered: Array, pairs: float) -> Kernel:
        """Return the int8 kernel, unless its error on such rows lets too many candidates pass."""
        best, *fallbacks = backends.for_products()
        width = centered.shape[1]
        unchanged = CenterAndScale(np.zeros(width), 1.0)
        stats = best.quantize_queries(_unweighted(centered), np.arange(_PROBES), unchanged).stats
        widened = self._radii + 2 * np.sqrt(stats.squared_error)[:, None]
        extra = self._candidates(self._distances, widened) - self._candidates(
            self._distances, self._radii
        )
        saving = pairs * (_pair_cost(width, backends.FLOAT) - _pair_cost(width))
        return fallbacks[0] if fallbacks and extra * _scoring_cost(self._points) > saving else best
