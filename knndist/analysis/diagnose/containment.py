"""A class that lies inside another shows as a class rate that is not monotonic in a predictor."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc, entr, rel_entr

from knndist.rows.blocks import Array

BINS, LEAST_BINS = 10, 3
SIGNIFICANCE = 0.01
"""For all the tests together."""

LEAST_SHARE = 0.005
"""Of the null deviance. With enough rows, the slightest dip would be significant."""


def deciles(sample: Array) -> Array:
    """Edges × columns. A bin holds the values above one edge, up to the next. Gaps are skipped."""
    ranked, present = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    ranks = np.arange(1, BINS)[:, None] * np.maximum(present - 1, 0) // BINS
    return np.take_along_axis(ranked, ranks, axis=0)


def binned(values: Array, codes: Array, edges: Array, classes: int) -> Array:
    """Columns × bins × (the rows of each class, then the sum of the values). Blocks add up."""
    present, width = ~np.isnan(values), values.shape[1]
    cells = (BINS * np.arange(width) + sum(values > edge for edge in edges))[present]
    said = np.broadcast_to(codes[:, None], values.shape)[present]
    counts = np.bincount(cells * classes + said, minlength=width * BINS * classes)
    totals = np.bincount(cells, values[present], width * BINS)
    return np.column_stack([counts.reshape(-1, classes), totals]).reshape(width, BINS, classes + 1)


class Bend(NamedTuple):
    g: float
    """The deviance of the best monotonic rates from the observed ones."""

    p_value: float
    share: float
    """Of the null deviance."""

    monotone: Array

    def is_flagged(self, tests: int) -> bool:
        return self.p_value < SIGNIFICANCE / tests and self.share >= LEAST_SHARE


def bend(rows: Array, hits: Array) -> Bend:
    """From the size of each bin, none empty, and how many of its rows are in the class."""
    rates, overall = hits / rows, hits.sum() / rows.sum()

    def deviance(fit: Array) -> float:
        return max(0.0, float(2 * rows @ (rel_entr(rates, fit) + rel_entr(1 - rates, 1 - fit))))

    fits = (isotonic_regression(rates, weights=rows, increasing=up).x for up in (True, False))
    monotone = min(fits, key=deviance)
    g, null = deviance(monotone), float(2 * rows.sum() * (entr(overall) + entr(1 - overall)))
    return Bend(g, float(chdtrc(len(rows) - 1, g)), g / null if null else 0.0, monotone)
