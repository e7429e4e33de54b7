"""Groups dense rows into cells around centers, and bounds the distance from a query to a cell.

With the score h(z, i) = ‖c_i‖² − 2 z·c_i, let margins[j, i] be the least h(x, i) − h(x, j) over the
rows x of cell j. That difference is linear in x, so for any query q and any center i:

    ‖q − x‖ ≥ (margins[j, i] + h(q, j) − h(q, i)) / (2 ‖c_i − c_j‖)

It holds for any centers and any grouping, so those affect only the speed.
docs/explanation/methods.md derives the allowance for rounding.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from knndist.kernels import assignment, centering
from knndist.kernels.assignment import MOST_CELLS
from knndist.kernels.quantization import MAX_SQUARED_NORM
from knndist.metrics.bounds import rounding_slack
from knndist.metrics.points import CenterAndScale, Points
from knndist.rows.blocks import Array, spans

SAMPLE_ROWS_PER_CELL = 16
_LLOYD_STEPS = 2
_SLAB_VALUES = 1 << 17
_UNDERFLOW = 2.0**-100


class Cells(NamedTuple):
    """The centers of the cells, in float32 under a transform of their own."""

    transform: CenterAndScale
    centers: Array

    @classmethod
    def fit(cls, points: Points, count: int, chosen: Array | None = None) -> Self:
        """Find at most `count` centers by a rough k-means on a sample of the `chosen` points."""
        chosen, count = _all_unless(chosen, points), min(count, MOST_CELLS)
        size = min(len(chosen), max(256, SAMPLE_ROWS_PER_CELL * count))
        sample = points.taken(np.random.default_rng(0).choice(chosen, size, replace=False))
        transform = CenterAndScale.fit(sample, sample, centered=True)
        rows = centering.center_and_scale(sample.rows, np.arange(size), sample.weights, *transform)
        usable = np.flatnonzero(centering.squared_norms(rows) < MAX_SQUARED_NORM)
        if count == 1 or not len(usable):
            return cls(transform, np.zeros_like(rows[:1]))
        cells = cls(transform, rows[usable[:count]])
        for _ in range(_LLOYD_STEPS):
            labels = cells.assign(sample, usable)[0]
            sizes = np.bincount(labels)
            sizes = sizes[sizes > 0]
            sums = np.add.reduceat(rows[usable[np.argsort(labels)]], np.cumsum(sizes) - sizes)
            cells = cls(transform, (sums / sizes[:, None]).astype(np.float32))
        return cells

    def assign(self, points: Points, chosen: Array | None = None) -> tuple[Array, Array]:
        """Return the cell of each chosen point, and the margins of the cells over those points.

        The margins of several blocks combine by `np.minimum`. An empty cell's are infinite.
        """
        chosen, count = _all_unless(chosen, points), len(self.centers)
        labels = np.empty(len(chosen), np.int16)
        margins = np.full((count, count), np.inf, np.float32)
        for slab, operands in self._products(points, chosen):
            assignment.assign(*operands, labels[slab], margins)
        return labels, margins

    def bounds(self, margins: Array) -> "CellBounds":
        """Return the bounds on the distance to the rows that gave these margins."""
        norms = self._center_norms()
        slack, sums = np.float32(rounding_slack(self.centers.shape[1])), np.add.outer(norms, norms)
        allowance = 4 * slack * sums + np.float32(_UNDERFLOW)
        squared_gaps = sums - 2 * (self.centers @ self.centers.T) + allowance
        offsets = np.subtract(margins.T, allowance, order="C")
        return CellBounds(self, offsets, (1 - slack) / 2 / np.sqrt(squared_gaps))

    def _center_norms(self) -> Array:
        return centering.squared_norms(self.centers).astype(np.float32)

    def _products(
        self, points: Points, chosen: Array, out: Array | None = None
    ) -> Iterator[tuple[slice, tuple[Array, Array, Array, float]]]:
        """Yield slabs of the points, each with the first arguments of the assignment kernels."""
        doubled, center_norms = np.ascontiguousarray(-2 * self.centers.T), self._center_norms()
        for slab in spans(len(chosen), max(256, _SLAB_VALUES // max(self.centers.shape))):
            rows = centering.center_and_scale(
                points.rows, chosen[slab], points.weights, *self.transform
            )
            # Huge rows may overflow. The kernels know them by their norms.
            with np.errstate(all="ignore"):
                products = np.matmul(rows, doubled, out=None if out is None else out[slab])
            slack = rounding_slack(rows.shape[1])
            yield slab, (products, center_norms, centering.squared_norms(rows), slack)


class CellBounds(NamedTuple):
    """The parts of the bound that depend on no query, indexed [the query's cell, another cell]."""

    cells: Cells
    offsets: Array
    factors: Array

    def lower_bounds(self, queries: Points, chosen: Array | None = None) -> tuple[Array, Array]:
        """Return each chosen query's own cell, and its least possible distance to each cell.

        A cell holds no neighbor if its bound is above the metric's pruning radius for the query.
        """
        homes, bounds = self.scaled_lower_bounds(queries, _all_unless(chosen, queries))
        with np.errstate(over="ignore"):
            return homes, np.divide(bounds, self.cells.transform.scale, dtype=np.float64)

    def scaled_lower_bounds(self, queries: Points, chosen: Array) -> tuple[Array, Array]:
        """As `lower_bounds`, but in float32 and multiplied by the scale of the cells' transform."""
        homes = np.empty(len(chosen), np.int16)
        bounds = np.empty((len(chosen), len(self.offsets)), np.float32)
        for slab, operands in self.cells._products(queries, chosen, bounds):
            assignment.bound_cells(*operands, self.offsets, self.factors, homes[slab])
        return homes, bounds


def _all_unless(chosen: Array | None, points: Points) -> Array:
    return np.arange(len(points.weights)) if chosen is None else chosen
