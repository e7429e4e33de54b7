"""Each lower bound, as the terms of the filter's linear test.

docs/explanation/methods.md derives them.

A row x is approximated by x̃, with an error of at most e. `slack` moves each term to the safe side
by more than float32's rounding can move it back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knndist.rows.blocks import Array

Terms = tuple[Array | float, ...]

MAX_WIDTH = 2**20
"""The slack is derived for sums of up to this many terms, which cannot overflow int32 either."""

_UNDERFLOW = 2.0**-50
_TYPICAL_ERROR = 2.0**-6


def rounding_slack(width: int) -> float:
    """Return a bound on float32's relative error in a sum of `width` terms and in the test."""
    return (width * 9 / 8 + 24) * 2.0**-24


class QuantizationStats(NamedTuple):
    """For each row: x̃ = scale · codes, norm = ‖x̃‖², and squared_error = ‖x − x̃‖²."""

    scale: Array
    norm: Array
    squared_error: Array

    def error(self, slack: float) -> Array:
        """Return e, which also covers the earlier rounding of the row to float32."""
        error: Array = (
            np.sqrt(self.squared_error) * (1 + slack) + np.sqrt(self.norm) * 2.0**-21 + _UNDERFLOW
        )
        return error


@dataclass(frozen=True)
class Bound:
    """How to compute both sides of the linear test for one kind of distance."""

    rows: Callable[[QuantizationStats, float], Terms]
    """Returns the row terms SCALE, BASE and ERROR."""

    queries: Callable[[QuantizationStats, float], Callable[[Array], Terms]]
    """Returns a function from the pruning radii to FACTOR, SLOPE, LIMIT and LIKELY_LIMIT."""

    degree: int
    """Scaling the rows by u scales the radius by u to this power. Only 1 allows centering."""


def _l2_rows(x: QuantizationStats, slack: float) -> Terms:
    error = x.error(slack)
    return x.scale, x.norm * (1 - slack) - error**2 * (1 + slack), error


def _l2_queries(q: QuantizationStats, slack: float) -> Callable[[Array], Terms]:
    """With R = radius + e_q, the triangle inequality rules out a pair if ‖q̃ − x̃‖² > (R + e_x)²."""
    error, norm, factor = q.error(slack), q.norm * (1 - slack), -2 * q.scale

    def coefficients(radius: Array) -> Terms:
        widened = (radius + error) * (1 + slack)
        return factor, -2 * widened, widened**2 - norm, radius**2 - norm

    return coefficients


def _product_rows(x: QuantizationStats, slack: float) -> Terms:
    error = x.error(slack)
    return x.scale, 0, np.maximum(np.sqrt(x.norm) + error, error / _TYPICAL_ERROR)


def _product_queries(q: QuantizationStats, slack: float) -> Callable[[Array], Terms]:
    """|q·x − q̃·x̃| ≤ e_q ‖x‖ + ‖q̃‖ e_x, and ERROR is at least ‖x‖ and e_x / _TYPICAL_ERROR."""
    length = np.sqrt(q.norm)
    slope = -(q.error(slack) + length * (_TYPICAL_ERROR + slack)) * (1 + 2 * slack)
    return lambda radius: (-q.scale, slope, radius + np.abs(radius) * slack + _UNDERFLOW**2, radius)


def _l1_rows(x: QuantizationStats, slack: float) -> Terms:
    """For L1 the "dot product" is Σ|q̃ − x̃|, and `squared_error` holds Σ|x − x̃|."""
    return x.scale, 0, x.squared_error * (1 + slack) + slack


def _l1_queries(q: QuantizationStats, slack: float) -> Callable[[Array], Terms]:
    return lambda radius: (1, -1, (radius + q.squared_error + slack) * (1 + slack), radius)


def _jaccard_rows(x: QuantizationStats, slack: float) -> Terms:
    return 1, 0, x.norm


def _jaccard_queries(q: QuantizationStats, slack: float) -> Callable[[Array], Terms]:
    """The similarity is at least s exactly when dot ≥ s · (|q| + |x| − dot)."""

    def coefficients(radius: Array) -> Terms:
        similarity = np.maximum(1 - radius - slack, 0)
        return -(1 + similarity), similarity, -similarity * q.norm, np.inf

    return coefficients


L2 = Bound(_l2_rows, _l2_queries, degree=1)
L1 = Bound(_l1_rows, _l1_queries, degree=1)
NEGATIVE_PRODUCT = Bound(_product_rows, _product_queries, degree=2)
JACCARD = Bound(_jaccard_rows, _jaccard_queries, degree=0)
