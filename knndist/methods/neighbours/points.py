"""Rows as a metric has prepared them, and the frame in which a screen looks at them."""

from typing import Any, NamedTuple, Self

import numpy as np

from knndist.rows import Array

Pairs = Array
"""int32, 2 × count: each pair's query, and its row of the block."""

_SAMPLE_ROWS, _SAMPLE_CELLS = 256, 1 << 17


class Points(NamedTuple):
    """In the screen's space, row i is weights[i] · rows[i]."""

    rows: Any
    """A Block."""

    weights: Array
    squares: Array = np.empty(0)
    """Each row's Σ x², if the metric needs it."""

    def taken(self, chosen: Array) -> "Points":
        squares = self.squares[chosen] if len(self.squares) else self.squares
        return Points(self.rows[chosen], self.weights[chosen], squares)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.rows, np.ndarray)

    @property
    def terms(self) -> int:
        """The most terms in a dot product with one of these rows."""
        return int(
            np.diff(self.rows.indptr).max(initial=1) if self.is_sparse else self.rows.shape[1]
        )


class Frame(NamedTuple):
    """The screen sees (point − centre) · unit."""

    centre: Array
    unit: float

    @classmethod
    def around(cls, queries: Points, block: Points, *, centred: bool) -> Self:
        """A centre among the queries, and a unit that brings a typical row's largest value to 1.

        Any frame gives the right neighbours. One that outliers cannot drag away gives them fast.
        """
        with np.errstate(all="ignore"):
            near, far = _sample(queries), _sample(block)
            centre = np.zeros(near.shape[1])
            if centred and not queries.is_sparse:
                extents = np.abs(near - _middle(near[:: len(near) // 16 + 1])).max(axis=1)
                centre = np.nan_to_num(near[~(extents > 8 * _middle(extents))].mean(axis=0))
            extents = np.abs(np.concatenate([near, far]) - centre).max(axis=1)
            typical = _middle(extents[extents > 0]) if extents.any() else 1.0
        return cls(centre, float(1 / np.clip(typical, 2.0**-1000, 2.0**1000)))


def _middle(values: Array) -> Array:
    middle: Array = np.sort(values, axis=0)[len(values) // 2]
    return middle


def _sample(points: Points) -> Array:
    """Of sparse rows, only each one's largest value."""
    count = len(points.weights)
    every = 1 + max(count // _SAMPLE_ROWS, count * points.terms // _SAMPLE_CELLS)
    rows = points.rows[::every]
    values = abs(rows).max(axis=1).toarray().reshape(-1, 1) if points.is_sparse else rows
    sample: Array = values * points.weights[::every, None]
    return sample
