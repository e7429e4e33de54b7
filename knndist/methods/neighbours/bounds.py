"""Each bound, as the terms of the screen's linear test. docs/methods.md derives them.

A row x is seen as x̃, with an error of at most e. `slack` moves each term to the safe side by more
than float32's rounding can move it back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knndist.rows import Array

Terms = tuple[Array | float, ...]

MAX_WIDTH = 2**20
"""The slack is derived for sums of up to this many terms. Their int32 cannot overflow either."""

_UNDERFLOW = 2.0**-50
_TYPICAL_ERROR = 2.0**-6


def slack_of(width: int) -> float:
    """Exceeds float32's relative error in one sum of `width` terms, and in the test itself."""
    return (width * 9 / 8 + 24) * 2.0**-24


class Facts(NamedTuple):
    """Of rounded rows: x̃ = scale · codes, norm = ‖x̃‖², and what was lost, ‖x − x̃‖²."""

    scale: Array
    norm: Array
    lost: Array
    unseen: Array | float = 0.0
    """The squared length in directions that the kernel leaves out. It only sharpens LIKELY."""

    def error(self, slack: float) -> Array:
        """With what rounding to float32 lost before."""
        error: Array = np.sqrt(self.lost) * (1 + slack) + np.sqrt(self.norm) * 2.0**-21 + _UNDERFLOW
        return error


@dataclass(frozen=True)
class Bound:
    rows: Callable[[Facts, float], Terms]
    """SCALE, BASE and ERROR."""

    queries: Callable[[Facts, float], Callable[[Array], Terms]]
    """From each query's reach: FACTOR, SLOPE, LIMIT and LIKELY."""

    degree: int
    """Scaling the rows by u scales the reach by u to this power. Only at 1 may they be shifted."""


def _l2_rows(x: Facts, slack: float) -> Terms:
    error = x.error(slack)
    return x.scale, x.norm * (1 - slack) - error**2 * (1 + slack), error


def _l2_queries(q: Facts, slack: float) -> Callable[[Array], Terms]:
    """‖q − x‖ ≥ ‖q̃ − x̃‖ − e_q − e_x. So with R = reach + e_q, out is ‖q̃ − x̃‖² > (R + e_x)²."""
    error, norm, factor = q.error(slack), q.norm * (1 - slack), -2 * q.scale

    def aims(reach: Array) -> Terms:
        radius = (reach + error) * (1 + slack)
        return factor, -2 * radius, radius**2 - norm, reach**2 - 1.5 * q.unseen - norm

    return aims


def _product_rows(x: Facts, slack: float) -> Terms:
    error = x.error(slack)
    return x.scale, 0, np.maximum(np.sqrt(x.norm) + error, error / _TYPICAL_ERROR)


def _product_queries(q: Facts, slack: float) -> Callable[[Array], Terms]:
    """|q·x − q̃·x̃| ≤ e_q ‖x‖ + ‖q̃‖ e_x, and ERROR is at least ‖x‖ and e_x / _TYPICAL_ERROR."""
    length = np.sqrt(q.norm)
    slope = -(q.error(slack) + length * (_TYPICAL_ERROR + slack)) * (1 + 2 * slack)
    return lambda reach: (-q.scale, slope, reach + np.abs(reach) * slack + _UNDERFLOW**2, reach)


def _l1_rows(x: Facts, slack: float) -> Terms:
    """For L1 the "dot product" is Σ|q̃ − x̃|, and `lost` is Σ|x − x̃|."""
    return x.scale, 0, x.lost * (1 + slack) + slack


def _l1_queries(q: Facts, slack: float) -> Callable[[Array], Terms]:
    return lambda reach: (1, -1, (reach + q.lost + slack) * (1 + slack), reach)


def _jaccard_rows(x: Facts, slack: float) -> Terms:
    return 1, 0, x.norm


def _jaccard_queries(q: Facts, slack: float) -> Callable[[Array], Terms]:
    """A similarity of at least s is: dot ≥ s · (|q| + |x| − dot)."""

    def aims(reach: Array) -> Terms:
        similarity = np.maximum(1 - reach - slack, 0)
        return -(1 + similarity), similarity, -similarity * q.norm, np.inf

    return aims


L2 = Bound(_l2_rows, _l2_queries, degree=1)
L1 = Bound(_l1_rows, _l1_queries, degree=1)
NEGATIVE_PRODUCT = Bound(_product_rows, _product_queries, degree=2)
JACCARD = Bound(_jaccard_rows, _jaccard_queries, degree=0)
