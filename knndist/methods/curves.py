"""Every threshold at once: ROC and precision-recall, and the threshold that best serves an aim."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.job import Aim, Costs, FalseAlarmCap
from knndist.rows import Array

MOST_POINTS = 1001


@dataclass(frozen=True)
class Curve:
    """How many truly negative and truly positive rows got each share of positive votes."""

    shares: Array
    counts: Array

    @classmethod
    def of(cls, shares: Array, positive: Array) -> Self:
        return cls._gathered(shares, np.stack([~positive, positive], axis=1))

    def __add__(self, other: Self) -> Self:
        both = zip((self.shares, self.counts), (other.shares, other.counts), strict=True)
        return self._gathered(*map(np.concatenate, both))

    @classmethod
    def _gathered(cls, shares: Array, counts: Array) -> Self:
        distinct, places = np.unique(shares, return_inverse=True)
        sums = [np.bincount(places, side, len(distinct)) for side in counts.T]
        return cls(distinct, np.stack(sums, axis=1).astype(np.int64))

    def outcomes(self) -> tuple[Array, Array, Array]:
        """Rising thresholds from 0, with the false and the true positives above each."""
        thresholds = np.union1d(self.shares, 0.0)
        at_or_below = np.vstack([[0, 0], np.cumsum(self.counts, axis=0)])
        above = at_or_below[-1] - at_or_below[np.searchsorted(self.shares, thresholds, "right")]
        return thresholds, above[:, 0], above[:, 1]

    def areas(self) -> dict[str, float | None]:
        """Under the ROC curve, and under the steps of the precision-recall curve."""
        negatives, positives = self.counts[::-1].T.astype(float)
        false, true = np.cumsum(negatives), np.cumsum(positives)
        if not positives.any():
            return {"roc_auc": None, "average_precision": None}
        won = (negatives * (true - positives / 2)).sum()
        return {
            "roc_auc": float(won / (false[-1] * true[-1])) if negatives.any() else None,
            "average_precision": float((positives * true / (true + false)).sum() / true[-1]),
        }

    def points(self) -> list[dict[str, Any]]:
        """Thinned evenly along the ROC curve if there are very many."""
        thresholds, false, true = self.outcomes()
        negatives, positives = self.counts.sum(axis=0).tolist()
        kept = np.arange(len(thresholds))
        if len(kept) > MOST_POINTS:
            along = -(false / max(negatives, 1) + true / max(positives, 1))
            kept = np.unique(np.searchsorted(along, np.linspace(along[0], 0, MOST_POINTS)))
        rows = zip(*(column[kept].tolist() for column in (thresholds, false, true)), strict=True)
        return [
            {"threshold": threshold, "tp": tp, "fn": positives - tp, "fp": fp, "tn": negatives - fp}
            for threshold, fp, tp in rows
        ]

    def best_threshold(self, aim: Aim) -> float:
        """The lowest of the best, moved halfway to the next share so that it sits on no edge."""
        thresholds, false, true = self.outcomes()
        negatives, positives = self.counts.sum(axis=0)
        if isinstance(aim, FalseAlarmCap):
            allowed = false / max(negatives, 1) <= aim.max_false_alarm
            merit = np.where(allowed, true - false / (negatives + 1), -np.inf)
        elif isinstance(aim, Costs):
            merit = -(aim.fp_cost * false + aim.fn_cost * (positives - true))
        else:
            merit = 2 * true / np.maximum(true + false + positives, 1)
        best = int(np.argmax(merit))
        low, high = thresholds[best], np.append(thresholds, 1)[best + 1]
        return float(low if (low + high) / 2 == high else (low + high) / 2)
