"""Rows as a metric has prepared them, and the center and scale under which a filter sees them."""

from typing import Any, NamedTuple, Self

import numpy as np

from knndist.rows.blocks import Array

Pairs = Array
"""An int32 array of 2 × count that holds each pair's query and its row of the block."""

_SAMPLE_ROWS, _SAMPLE_CELLS = 256, 1 << 17


class Points(NamedTuple):
    """Prepared rows. The filter sees row i as the point weights[i] · rows[i]."""

    rows: Any
    """A dense or sparse Block."""

    weights: Array
    squares: Array = np.empty(0)
    """Each row's Σ x², if the metric needs it."""

    def taken(self, chosen: Array) -> "Points":
        squares = self.squares[chosen] if len(self.squares) else self.squares
        rows = self.rows[chosen] if self.is_sparse else self.rows.take(chosen, axis=0)
        return Points(rows, self.weights[chosen], squares)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.rows, np.ndarray)

    @property
    def terms(self) -> int:
        """The greatest number of terms in a dot product with one of these rows."""
        return int(
            np.diff(self.rows.indptr).max(initial=1) if self.is_sparse else self.rows.shape[1]
        )


class CenterAndScale(NamedTuple):
    """The filter works on (point − center) · scale, which suits float32 and int8."""

    center: Array
    scale: float

    @classmethod
    def fit(cls, queries: Points, block: Points, *, centered: bool) -> Self:
        """Center on the queries, and scale so that a typical row's largest value is 1.

        Any choice gives the right neighbors. One that ignores outliers gives them fast.
        """
        with np.errstate(all="ignore"):
            query_sample, block_sample = _sample(queries), _sample(block)
            center = np.zeros(query_sample.shape[1])
            if centered and not queries.is_sparse:
                extents = np.abs(
                    query_sample - _median(query_sample[:: len(query_sample) // 16 + 1])
                ).max(axis=1)
                center = np.nan_to_num(query_sample[~(extents > 8 * _median(extents))].mean(axis=0))
            extents = np.abs(np.concatenate([query_sample, block_sample]) - center).max(axis=1)
            typical = _median(extents[extents > 0]) if extents.any() else 1.0
        return cls(center, float(1 / np.clip(typical, 2.0**-1000, 2.0**1000)))


def _median(values: Array) -> Array:
    middle: Array = np.sort(values, axis=0)[len(values) // 2]
    return middle


def _sample(points: Points) -> Array:
    """Return evenly spaced points. Of a sparse row, only its largest value is returned."""
    count = len(points.weights)
    every = 1 + max(count // _SAMPLE_ROWS, count * points.terms // _SAMPLE_CELLS)
    rows = points.rows[::every]
    values = abs(rows).max(axis=1).toarray().reshape(-1, 1) if points.is_sparse else rows
    sample: Array = values * points.weights[::every, None]
    return sample
