"""Scores of a classification. Counts add up across chunks; the dividing comes last."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.evaluation.curves import Curve, OperatingPoint
from knndist.rows.blocks import Array
from knndist.voting.votes import ABSTAINED, DecisionRule, Predictions, ranks

Scores = dict[str, Any]
Fraction = tuple[int, int]

_Z = 1.959963984540054
"""95 % of a normal distribution lies within this many deviations."""

_AVERAGED = ("detection_rate", "false_alarm_rate", "precision", "f_score")


@dataclass(frozen=True)
class ClassCounts:
    """Of the labeled rows. Those that abstained are in no cell and on no curve."""

    cells: Counter[tuple[int, int]]
    """By true class and predicted class."""

    by_k: Array
    """For each k: rows answered, errors, true positives, false negatives, false positives."""

    curve: Curve | None
    in_top_five: int

    @classmethod
    def of(cls, truth: Array, classes: Array, verdicts: Predictions, rule: DecisionRule) -> Self:
        answered = (truth[:, None] >= 0) & (verdicts.by_k != ABSTAINED)
        wrong = answered & (verdicts.by_k != truth[:, None])
        positive = answered & (truth[:, None] == rule.positive)
        alarm = wrong & (verdicts.by_k == rule.positive)
        flags = (answered, wrong, positive & ~wrong, positive & wrong, alarm)
        by_k = np.stack([flag.sum(axis=0) for flag in flags], axis=1)

        scored = answered[:, -1]
        truth, probabilities = truth[scored], verdicts.probabilities[scored]
        pairs = truth.astype(np.int64) * rule.classes + verdicts.predicted[scored]
        seen = zip(*(part.tolist() for part in np.unique(pairs, return_counts=True)), strict=True)
        cells = Counter({divmod(pair, rule.classes): count for pair, count in seen})
        curve = None
        if rule.positive is not None:
            curve = Curve.of(probabilities[:, rule.positive], truth == rule.positive)
        return cls(
            cells, by_k, curve, int((ranks(truth, classes[scored], probabilities) < 5).sum())
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.cells + other.cells,
            self.by_k + other.by_k,
            self.curve + other.curve if self.curve and other.curve else None,
            self.in_top_five + other.in_top_five,
        )

    def losses(self) -> Array:
        """For each k, what choosing it should keep low."""
        return np.where(self.by_k[:, 0], self.by_k[:, 1] / np.maximum(self.by_k[:, 0], 1), np.inf)

    def finish(self, names: Sequence[str], rule: DecisionRule) -> Scores:
        confusion = np.zeros((len(names), len(names)), np.int64)
        for cell, count in self.cells.items():
            confusion[cell] = count
        rows, right = int(confusion.sum()), int(confusion.trace())
        outcomes = _outcomes(confusion)
        fractions = {"error_rate": (rows - right, rows), "accuracy": (right, rows)}
        scores: Scores = {"scored": rows, "errors": rows - right, "confusion": confusion.tolist()}
        scores |= {name: _ratio(*fraction) for name, fraction in fractions.items()}
        if rule.positive is not None and self.curve:
            scores |= _headline(**outcomes[rule.positive]) | self.curve.areas()
            fractions |= _fractions(**outcomes[rule.positive])
            del fractions["f_score"]  # not a share of rows, so Wilson's interval does not apply
        scores["intervals"] = {name: wilson(*fraction) for name, fraction in fractions.items()}
        scores["top5_accuracy"] = _ratio(self.in_top_five, rows)
        scores |= _per_class(names, outcomes)
        scores["by_k"] = self.each_k()
        if self.curve:
            scores["by_threshold"] = [
                {"threshold": point.pop("threshold"), **_headline(**point)}
                for point in self.curve.points()
            ]
        return scores

    def each_k(self) -> list[Scores]:
        table = []
        for k, (rows, errors, tp, fn, fp) in enumerate(self.by_k.tolist(), 1):
            table.append({"k": k, "errors": errors, "error_rate": _ratio(errors, rows)})
            if self.curve:
                table[-1] |= _headline(tp, fn, fp, rows - tp - fn - fp)
        return table


def scores_at(k: int, point: OperatingPoint) -> Scores:
    """Return a row like those of `each_k`, for a k that has a threshold of its own."""
    threshold, tp, fn, fp, tn, _ = point
    errors = {"errors": fn + fp, "error_rate": _ratio(fn + fp, tp + fn + fp + tn)}
    return {"k": k, "threshold": threshold} | errors | _headline(tp, fn, fp, tn)


def _outcomes(confusion: Array) -> list[dict[str, int]]:
    """Each class against the rest."""
    tp = confusion.diagonal()
    fn, fp = confusion.sum(axis=1) - tp, confusion.sum(axis=0) - tp
    table = np.stack([tp, fn, fp, confusion.sum() - tp - fn - fp], axis=1).tolist()
    return [dict(zip(("tp", "fn", "fp", "tn"), row, strict=True)) for row in table]


def _fractions(tp: int, fn: int, fp: int, tn: int) -> dict[str, Fraction]:
    return {
        "detection_rate": (tp, tp + fn),
        "false_alarm_rate": (fp, fp + tn),
        "precision": (tp, tp + fp),
        "f_score": (2 * tp, 2 * tp + fp + fn),
    }


def _headline(tp: int, fn: int, fp: int, tn: int) -> Scores:
    """A detector that never raises an alarm is never wrong about one: its precision is 1."""
    rates = {name: _ratio(*fraction) for name, fraction in _fractions(tp, fn, fp, tn).items()}
    return (
        {"tp": tp, "fn": fn, "fp": fp, "tn": tn} | rates | ({} if tp + fp else {"precision": 1.0})
    )


def _per_class(names: Sequence[str], outcomes: list[dict[str, int]]) -> Scores:
    """As in scikit-learn, an undefined score is 0, and an absent class is not averaged."""
    table: list[Scores] = [
        {"class": name, "support": counts["tp"] + counts["fn"], **counts}
        | {score: _ratio(*fraction) or 0.0 for score, fraction in _fractions(**counts).items()}
        for name, counts in zip(names, outcomes, strict=True)
    ]

    def mean(score: str, weights: list[int]) -> float | None:
        total = math.fsum(row[score] * weight for row, weight in zip(table, weights, strict=True))
        return _ratio(total, sum(weights))

    supports = [row["support"] for row in table]
    occurring = [int(row["support"] + row["fp"] > 0) for row in table]
    return {
        "balanced_accuracy": mean("detection_rate", [int(support > 0) for support in supports]),
        "macro": {score: mean(score, occurring) for score in _AVERAGED},
        "weighted": {score: mean(score, supports) for score in _AVERAGED},
        "per_class": table,
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def wilson(hits: int, trials: int) -> list[float] | None:
    """A 95 % interval that stays honest near 0 and 1."""
    if not trials:
        return None
    center = hits + _Z**2 / 2
    spread = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    low, high = ((center + side * spread) / (trials + _Z**2) for side in (-1, 1))
    return [low if hits else 0.0, high if hits < trials else 1.0]
