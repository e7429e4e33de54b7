"""Tests whether a class's rate rises or falls steadily along a column."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc, entr, rel_entr

from knndist.features.class_rates import BINS
from knndist.rows.blocks import Array

SIGNIFICANCE = 0.01
"""The chance of a false flag in all the tests together."""

MIN_SHARE = 0.005
"""The least share of the null deviance to flag. With enough rows, any dip is significant."""


def bin_totals(values: Array, labels: Array, edges: Array, classes: int) -> Array:
    """Return columns × bins × (the rows of each class, and then the sum of the values).

    A bin holds the values above one edge, up to the next. Missing values are skipped.
    """
    present, width = ~np.isnan(values), values.shape[1]
    cells = (BINS * np.arange(width) + sum(values > edge for edge in edges))[present]
    cell_labels = np.broadcast_to(labels[:, None], values.shape)[present]
    counts = np.bincount(cells * classes + cell_labels, minlength=width * BINS * classes)
    totals = np.bincount(cells, values[present], width * BINS)
    return np.column_stack([counts.reshape(-1, classes), totals]).reshape(width, BINS, classes + 1)


class MonotonicityTest(NamedTuple):
    g: float
    """The deviance of the observed rates from `monotone`, the best monotonic fit."""

    p_value: float
    share_of_null_deviance: float
    monotone: Array

    def is_flagged(self, tests: int) -> bool:
        return self.p_value < SIGNIFICANCE / tests and self.share_of_null_deviance >= MIN_SHARE


def check_monotonicity(rows: Array, hits: Array) -> MonotonicityTest:
    """Test bins of these sizes, none of them empty, in which `hits` rows have the class."""
    rates, overall = hits / rows, hits.sum() / rows.sum()

    def deviance(fit: Array) -> float:
        return max(0.0, float(2 * rows @ (rel_entr(rates, fit) + rel_entr(1 - rates, 1 - fit))))

    fits = (isotonic_regression(rates, weights=rows, increasing=up).x for up in (True, False))
    monotone = min(fits, key=deviance)
    g, null = deviance(monotone), float(2 * rows.sum() * (entr(overall) + entr(1 - overall)))
    return MonotonicityTest(g, float(chdtrc(len(rows) - 1, g)), g / null if null else 0.0, monotone)
