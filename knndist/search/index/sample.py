"""Measures on a sample of a block how many pairs each kind of filter would leave."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.kernels import centering
from knndist.metrics.points import CenterAndScale, Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array
from knndist.search.cells import Cells
from knndist.search.filters.backends import Kernel

PROBES, TRIAL_CELLS, TRIAL_ROWS = 48, 32, 4096


@dataclass(frozen=True)
class BlockSample:
    """Scaled rows of a block, and a few more, the probes, that stand in for the queries."""

    transform: CenterAndScale
    rows: Array
    probes: Array
    squared_distances: Array
    """Indexed [probe, row]."""

    radii: Array
    """A column with about each probe's pruning radius in the whole block, or more."""

    rows_per_row: float
    """How many rows of the block one sampled row near a probe stands for."""

    @classmethod
    def draw(
        cls,
        points: Points,
        eligible: Array,
        size: int,
        metric: Metric,
        k: int,
        radius: float | None,
    ) -> Self | None:
        """Sample `size` eligible points. Return None if nearly all of them are outliers."""
        chosen = np.random.default_rng(0).choice(eligible, size, replace=False)
        transform = CenterAndScale.fit(points, points, centered=True)
        rows = centering.center_and_scale(points.rows, chosen, points.weights, *transform)
        # Outliers would determine the principal directions.
        if not (is_ordinary := centering.squared_norms(rows) < 1e4 * rows.shape[1]).all():
            chosen, rows = chosen[is_ordinary], rows[is_ordinary]
        if len(rows) < PROBES + TRIAL_CELLS:
            return None
        probes, rows = rows[:PROBES], rows[PROBES:]
        squares = _squared_distances(probes, rows)
        if radius is not None:
            radii = metric.pruning_radius(rows.shape[1], np.full((PROBES, 1), radius))
            return cls(
                transform, rows, probes, squares, radii * transform.scale, len(eligible) / len(rows)
            )
        # The k-th neighbor in the block is about as far as the one of this rank in the sample.
        rank = max(1, k * len(rows) // len(eligible))
        if rank == 1:
            neighbors = squares.argmin(axis=1)
        else:
            neighbors = np.argpartition(squares, rank - 1, axis=1)[:, rank - 1]
        pairs = np.array([chosen[:PROBES], chosen[PROBES + neighbors]], np.int32)
        radii = metric.pruning_radius(rows.shape[1], metric.distances(points, points, pairs))
        return cls(transform, rows, probes, squares, radii[:, None] * transform.scale, k / rank)

    def candidates(self, widening: Array | float = 0.0) -> float:
        """Estimate how many of the block's rows lie within a query's radius plus `widening`."""
        return self._count(self.squared_distances, self.radii + widening)

    def prefix_candidates(self, directions: Array, prefixes: list[int]) -> list[float]:
        """Estimate how many rows pass a filter on the first so many directions, for one query."""
        probes, rows = self.probes @ directions, self.rows[:TRIAL_ROWS] @ directions
        squares = (_squared_distances(probes[:, :kept], rows[:, :kept]) for kept in prefixes)
        # Quantizing widens the radii by a few percent.
        factor = len(self.rows) / len(rows)
        return [factor * self._count(each, 1.04 * self.radii) for each in squares]

    def try_cells(self) -> tuple[float, Array]:
        """Return the share of pairs that a few cells leave, and each probe less its center."""
        rows = _as_points(self.rows[:TRIAL_ROWS])
        cells = Cells.fit(rows, min(TRIAL_CELLS, len(rows.weights) // 100 + 1))
        labels, margins = cells.assign(rows)
        homes, bounds = cells.bounds(margins).lower_bounds(_as_points(self.probes))
        share = (bounds <= self.radii).mean(axis=0)[labels].mean()
        centers = cells.centers[homes] / cells.transform.scale + cells.transform.center
        return float(share), self.probes - centers

    def has_small_radii(self) -> bool:
        """Return whether a part of the directions could rule out most pairs, whichever they are."""
        return bool(np.mean(self.radii**2) < np.median(self.squared_distances[:, :128]) / 4)

    def is_isotropic(self) -> bool:
        """Return whether the variance is spread over more than a quarter of the directions."""
        rows = self.rows[:128]
        squares = (rows @ rows.T) ** 2
        between_rows = (squares.sum() - squares.trace()) / (len(rows) - 1)
        return not between_rows * rows.shape[1] > 4 * squares.trace()

    def _count(self, squared_distances: Array, radii: Array) -> float:
        within = squared_distances <= (radii**2).astype(np.float32)
        return float(self.rows_per_row * np.count_nonzero(within) / PROBES)


def quantization_errors(kernel: Kernel, rows: Array) -> Array:
    """Return a column with how far the kernel's codes move each of these scaled rows."""
    unchanged = CenterAndScale(np.zeros(rows.shape[1]), 1.0)
    stats = kernel.quantize_queries(_as_points(rows), np.arange(len(rows)), unchanged).stats
    errors: Array = np.sqrt(stats.squared_error)[:, None]
    return errors


def _squared_distances(left: Array, right: Array) -> Array:
    distances: Array = (-2 * left) @ right.T
    distances += np.einsum("ij,ij->i", right, right)
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    return distances


def _as_points(rows: Array) -> Points:
    return Points(rows, np.ones(len(rows)))
