"""ROC and precision-recall curves, and the threshold that best serves an objective."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from typing import NamedTuple, Self

import numpy as np

from knndist.config.job import ErrorCosts, FalseAlarmCap, ThresholdObjective
from knndist.evaluation.rates import BinaryScores
from knndist.evaluation.records import INLINE
from knndist.rows.blocks import Array

MAX_POINTS = 1001


@dataclass(frozen=True)
class CurveAreas:
    """The area under the ROC curve, and under the steps of the precision-recall curve."""

    roc_auc: float | None
    average_precision: float | None


@dataclass(frozen=True)
class ThresholdScores:
    """A point of the curves."""

    threshold: float
    scores: BinaryScores = field(metadata=INLINE)


class _Histogram(NamedTuple):
    """Distinct shares in rising order, and the negative and positive rows that have each."""

    shares: Array
    counts: Array


class OperatingPoint(NamedTuple):
    """A threshold, and how the rows fare under it."""

    threshold: float
    tp: int
    fn: int
    fp: int
    tn: int

    merit: tuple[float, ...]
    """How well it serves the objective that it was chosen for. Greater is better."""


def _merged(*histograms: _Histogram) -> _Histogram:
    """Add up the counts of equal shares."""
    shares, counts = map(np.concatenate, zip(*histograms, strict=True))
    distinct, places = np.unique(shares, return_inverse=True)
    sums = [np.bincount(places, side, len(distinct)) for side in counts.T]
    return _Histogram(distinct, np.stack(sums, axis=1).astype(np.int64))


@dataclass(frozen=True)
class Curve:
    """How many truly negative and truly positive rows got each share of positive votes."""

    runs: tuple[_Histogram, ...]
    """Each is over twice as long as the next. With weights every row has a share of its own, so
    merging them all at every addition would take quadratic time."""

    @classmethod
    def of(cls, shares: Array, positive: Array) -> Self:
        """Count a block, given each row's share and whether it is truly positive."""
        return cls((_merged(_Histogram(shares, np.stack([~positive, positive], axis=1))),))

    def __add__(self, other: Self) -> Self:
        runs = list(self.runs)
        for run in other.runs:
            while runs and len(runs[-1].shares) <= 2 * len(run.shares):
                run = _merged(runs.pop(), run)
            runs.append(run)
        return type(self)(tuple(runs))

    @cached_property
    def _whole(self) -> _Histogram:
        return _merged(*self.runs)

    @property
    def sizes(self) -> list[int]:
        """The numbers of negative and of positive rows."""
        return list(map(int, self._whole.counts.sum(axis=0)))

    def outcomes(self) -> tuple[Array, Array, Array]:
        """Return rising thresholds from 0, and the false and the true positives above each."""
        shares, counts = self._whole
        thresholds = np.union1d(shares, 0.0)
        at_or_below = np.vstack([[0, 0], np.cumsum(counts, axis=0)])
        above = at_or_below[-1] - at_or_below[np.searchsorted(shares, thresholds, "right")]
        return thresholds, above[:, 0], above[:, 1]

    def areas(self) -> CurveAreas:
        """Return the areas under the curves."""
        negatives, positives = self._whole.counts[::-1].T.astype(float)
        false, true = np.cumsum(negatives), np.cumsum(positives)
        if not positives.any():
            return CurveAreas(None, None)
        won = (negatives * (true - positives / 2)).sum()
        return CurveAreas(
            float(won / (false[-1] * true[-1])) if negatives.any() else None,
            float((positives * true / (true + false)).sum() / true[-1]),
        )

    def points(self) -> list[ThresholdScores]:
        """Return the points, thinned evenly along the ROC curve if there are very many."""
        thresholds, false, true = self.outcomes()
        negatives, positives = self.sizes
        kept = np.arange(len(thresholds))
        if len(kept) > MAX_POINTS:
            along = -(false / max(negatives, 1) + true / max(positives, 1))
            kept = np.unique(np.searchsorted(along, np.linspace(along[0], 0, MAX_POINTS)))
        rows = zip(*(column[kept].tolist() for column in (thresholds, false, true)), strict=True)
        return [
            ThresholdScores(threshold, BinaryScores.of(tp, positives - tp, fp, negatives - fp))
            for threshold, fp, tp in rows
        ]

    def best_point(self, objective: ThresholdObjective) -> OperatingPoint:
        """Return the threshold that best serves the objective, and the lowest of several that do.

        It is placed halfway between two observed shares, so that rounding cannot flip a row.
        """
        thresholds, false, true = self.outcomes()
        negatives, positives = self.sizes
        merits = _merits(objective, false, true, negatives, positives)
        best = int(np.lexsort(-merits[::-1])[0])
        low, high = thresholds[best], np.append(thresholds, 1)[best + 1]
        threshold = float(low if (low + high) / 2 == high else (low + high) / 2)
        tp, fp = int(true[best]), int(false[best])
        merit = tuple(merits[:, best].tolist())
        return OperatingPoint(threshold, tp, positives - tp, fp, negatives - fp, merit)


def _merits(
    objective: ThresholdObjective, false: Array, true: Array, negatives: int, positives: int
) -> Array:
    """Return criteria × thresholds, the deciding criterion first.

    They are rates, so that curves over different numbers of rows can be compared.
    """
    if isinstance(objective, FalseAlarmCap):
        alarms = false / max(negatives, 1)
        detections = np.where(
            alarms <= objective.max_false_alarm, true / max(positives, 1), -np.inf
        )
        return np.stack([detections, -alarms])
    if isinstance(objective, ErrorCosts):
        cost = objective.fp_cost * false + objective.fn_cost * (positives - true)
        return np.stack([-cost / max(negatives + positives, 1)])
    return np.stack([2 * true / np.maximum(true + false + positives, 1)])


@dataclass(frozen=True)
class CurvesByK:
    """A curve for each k from 1, to choose k and the threshold together. Blocks add up."""

    curves: tuple[Curve, ...]

    @classmethod
    def of(cls, shares: Array, positive: Array, steps: int | None = None) -> Self:
        """Count a block. `shares` is rows × k, with NaN where no neighbor has a vote.

        With `steps`, shares are rounded up to multiples of 1 / steps, which bounds the memory.
        """
        if steps:
            shares = np.ceil(shares * steps) / steps
        voted = ~np.isnan(shares)
        columns = zip(shares.T, voted.T, strict=True)
        return cls(tuple(Curve.of(column[rows], positive[rows]) for column, rows in columns))

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(map(add, self.curves, other.curves)))
