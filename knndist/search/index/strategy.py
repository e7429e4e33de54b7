"""Decides from a sample of a block whether to index it, and how. No choice changes a result.

The costs are nanoseconds on one AVX2 core. Only their ratios matter, and those are alike elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from knndist.metrics.points import Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array
from knndist.search.filters import backends
from knndist.search.filters.backends import Kernel
from knndist.search.index.principal import PrincipalProjection, mixed, principal_directions
from knndist.search.index.sample import (
    PROBES,
    TRIAL_CELLS,
    TRIAL_ROWS,
    BlockSample,
    quantization_errors,
)

_MIN_QUERIES, _MIN_COST = 500, 2e7
"""Below either of these, the sample alone would cost more than an index could save."""

_FEW_ROWS = 2500
"""With so few rows, most time goes to scoring, which an index saves even if it skips nothing."""

_MAX_WIDTH, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 4096, 16_384, 1 << 23
_PREFIXES = (16, 24, 32, 48, 64, 96, 128, 160, 192)
_CELL_ROWS, _LEAF_CELLS, _BRANCH_CELLS, _FLAT_CELLS = 160, 100, 400, 2048
_STRONG, _USELESS = 0.25, 0.97
"""Shares of the pairs that the sample's cells leave. A second level pays only below the first."""

_PRODUCT_COST = 1 / 28
"""Of one multiply-add in BLAS."""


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


class _Work(NamedTuple):
    """The size of a search, in the terms that its cost depends on."""

    rows: int
    queries: int
    width: int
    itemsize: int
    pairs: float
    """How many rows each query is expected to meet."""

    centers: float = 0
    """How many centers each row and each query is compared with."""

    @property
    def scoring_cost(self) -> float:
        """The cost of one exact distance."""
        return 45 + self.width * (0.04 if self.itemsize == 1 else 0.3)

    def cost(self, filtered_width: int, candidates: float) -> float:
        """Return the cost with an int8 filter of this width, which leaves a query so many rows."""
        preparing = filtered_width * (1 + 1.3 * self.centers * _PRODUCT_COST)
        searching = self.pairs * _pair_cost(filtered_width) + candidates * self.scoring_cost
        return (self.rows + self.queries) * preparing + self.queries * searching


def choose_strategy(
    points: Points,
    eligible: Array,
    metric: Metric,
    k: int,
    queries: int,
    *,
    is_reused: bool,
    radius: float | None = None,
) -> Strategy | None:
    """Return how to index the eligible points for so many queries, or None if it would not pay."""
    rows, width = len(eligible), points.rows.shape[1]
    work = _Work(rows, queries, width, points.rows.itemsize, pairs=rows)
    is_small = queries < _MIN_QUERIES or work.cost(width, 8 * k) < _MIN_COST
    if is_small or width > _MAX_WIDTH or rows < 2 * max(k, PROBES):
        return None
    # A sampled row costs about as much as 500 pairs, and the sample may take 2 % of the search.
    affordable = min(rows * queries // 25_000, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // width)
    size = min(rows, max(512, min(rows // k + TRIAL_ROWS, affordable)))
    with np.errstate(all="ignore"):
        if not (sample := BlockSample.draw(points, eligible, size, metric, k, radius)):
            return None
        share, residuals = sample.try_cells()
        cells, levels = _choose_cells(share, rows / max(_CELL_ROWS, 4 * k), queries)
        leaf_cells = _LEAF_CELLS if levels > 1 else _FLAT_CELLS
        # The exponent fits real data, on which more cells gain much where few gain much.
        left = min(1, share * (TRIAL_CELLS / cells) ** (0.6 * (1 - share)))
        work = work._replace(pairs=rows * left, centers=min(cells, leaf_cells))
        projection, rechecks = _choose_projection(sample, work)
        if left > 0.8 and not projection and rows > _FEW_ROWS and not is_reused:
            return None
        kernel = _choose_kernel(sample, sample.probes, work)
        if kernel is backends.FLOAT and share < _STRONG:
            # Each leaf has a center of its own, and near that the codes may be fine enough.
            levels, leaf_cells = max(levels, 2), min(_LEAF_CELLS, math.ceil(cells / TRIAL_CELLS))
            kernel = _choose_kernel(sample, residuals, work)
    return Strategy(kernel, math.ceil(rows / cells), leaf_cells, levels, projection, rechecks)


def _choose_cells(share: float, most: float, queries: int) -> tuple[float, int]:
    """Return the number of cells and of levels. Few queries cannot repay many cells."""
    if share < _STRONG:
        cells = max(1, min(most, queries / 6))
        return cells, 1 + math.ceil(math.log(max(1, cells / 2 / _LEAF_CELLS), _BRANCH_CELLS))
    return max(1, min(most, queries / 50, _FLAT_CELLS)) if share < _USELESS else 1, 1


def _choose_projection(sample: BlockSample, work: _Work) -> tuple[PrincipalProjection | None, bool]:
    """Return the cheapest projection, if one pays, and whether to recheck its candidates."""
    prefixes = [prefix for prefix in _PREFIXES if 2 * prefix <= work.width]
    unprojected = work.cost(work.width, sample.candidates())
    # Finding the directions costs about 40 for each value, and may take 5 % of the search.
    fitted = int(min(len(sample.rows), TRIAL_ROWS, 0.05 * unprojected / (40 * work.width)))
    if not prefixes or fitted < 4 * prefixes[-1]:
        return None, False
    if sample.is_isotropic() and not sample.has_small_radii():
        return None, False
    directions = principal_directions(sample.rows[-fitted:], min(work.width, prefixes[-1] + 32))
    on_bytes = work._replace(itemsize=1)
    rechecks = work.scoring_cost > 1.5 * on_bytes.scoring_cost

    def cost(prefix: int, candidates: float) -> float:
        projecting = work.width * (0.6 + rechecks + prefix * _PRODUCT_COST)
        # Radii shrink only gradually, and the more slowly the less the cells tell rows apart.
        candidates *= 1 + 1.5 * work.pairs / work.rows
        searching = (on_bytes if rechecks else work).cost(prefix, candidates)
        return (work.rows + work.queries) * projecting + searching

    costs = list(map(cost, prefixes, sample.prefix_candidates(directions, prefixes)))
    if min(costs) > 0.95 * unprojected:
        return None, False
    basis = mixed(directions[:, : prefixes[np.argmin(costs)]])
    return PrincipalProjection(sample.transform, basis), rechecks


def _choose_kernel(sample: BlockSample, centered_probes: Array, work: _Work) -> Kernel:
    """Return the int8 kernel, unless its error on such rows lets too many candidates pass."""
    best, *fallbacks = backends.for_products()
    extra = sample.candidates(2 * quantization_errors(best, centered_probes)) - sample.candidates()
    saving = work.pairs * (_pair_cost(work.width, in_floats=True) - _pair_cost(work.width))
    return fallbacks[0] if fallbacks and extra * work.scoring_cost > saving else best


def _pair_cost(width: int, *, in_floats: bool = False) -> float:
    return 0.25 + width / (32 if in_floats else 125)
