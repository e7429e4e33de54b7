"""Scores of a classification. Counts add up across blocks, and are divided only at the end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.evaluation.curves import Curve, CurveAreas, OperatingPoint, ThresholdScores
from knndist.evaluation.examples import least
from knndist.evaluation.rates import BinaryScores, fractions, ratio, wilson
from knndist.evaluation.records import INLINE, OPTIONAL
from knndist.rows.blocks import Array
from knndist.voting.store import MAX_DENSE_CLASSES
from knndist.voting.votes import ABSTAINED, DecisionRule, Votes, ranks

MAX_LISTED = 100
"""Above `MAX_DENSE_CLASSES`, the scores list only so many classes, and so many confusions."""


@dataclass(frozen=True)
class ScoresAtK:
    """The main scores of the vote among the first k neighbors."""

    k: int
    threshold: float | None = field(metadata=OPTIONAL)
    """Given if the threshold was chosen for this k."""

    errors: int
    error_rate: float | None
    binary: BinaryScores | None = field(metadata=INLINE)

    @classmethod
    def at_point(cls, k: int, point: OperatingPoint) -> Self:
        """Return the scores of a k that has a threshold of its own."""
        threshold, tp, fn, fp, tn, _ = point
        error_rate = ratio(fn + fp, tp + fn + fp + tn)
        return cls(k, threshold, fn + fp, error_rate, BinaryScores.of(tp, fn, fp, tn))


@dataclass(frozen=True)
class ClassScores:
    """One class against the rest. As in scikit-learn, an undefined rate is 0."""

    class_: str
    support: int
    tp: int
    fn: int
    fp: int
    tn: int
    detection_rate: float
    false_alarm_rate: float
    precision: float
    f_score: float


@dataclass(frozen=True)
class ConfusedPair:
    """A cell of the confusion matrix."""

    label: str
    predicted: str
    rows: int


@dataclass(frozen=True)
class ClassificationScores:
    """The scores of a classification. docs/reference/results.md defines each one."""

    scored: int
    errors: int
    confusion: Array | None = field(metadata=OPTIONAL)
    confused_pairs: list[ConfusedPair] | None = field(metadata=OPTIONAL)
    error_rate: float | None
    accuracy: float | None
    binary: BinaryScores | None = field(metadata=INLINE)
    areas: CurveAreas | None = field(metadata=INLINE)
    intervals: dict[str, list[float] | None]
    top5_accuracy: float | None
    balanced_accuracy: float | None
    macro: dict[str, float | None]
    weighted: dict[str, float | None]
    per_class: list[ClassScores]
    by_k: list[ScoresAtK] | None = field(metadata=OPTIONAL)
    by_threshold: list[ThresholdScores] | None = field(metadata=OPTIONAL)


@dataclass(frozen=True)
class ClassCounts:
    """Counts over the rows that have both a label and a prediction."""

    confusion: csr_array
    """True classes × predicted classes."""

    by_k: Array
    """For each k: rows answered, errors, true positives, false negatives, false positives."""

    curve: Curve | None
    in_top_five: int

    @classmethod
    def of(cls, truth: Array, votes: Votes, rule: DecisionRule) -> Self:
        """Count the outcomes of one block."""
        answered = (truth[:, None] >= 0) & (votes.by_k != ABSTAINED)
        wrong = answered & (votes.by_k != truth[:, None])
        positive = answered & (truth[:, None] == rule.positive)
        alarm = wrong & (votes.by_k == rule.positive)
        flags = (answered, wrong, positive & ~wrong, positive & wrong, alarm)
        by_k = np.stack([flag.sum(axis=0) for flag in flags], axis=1)

        scored, curve = answered[:, -1], None
        cells = truth[scored], votes.predicted[scored]
        confusion = csr_array((np.ones(len(cells[0]), np.int64), cells), (rule.class_count,) * 2)
        if votes.score is not None:
            curve = Curve.of(votes.score[scored], truth[scored] == rule.positive)
        return cls(confusion, by_k, curve, _count_in_top_five(truth, votes, scored, rule))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.confusion + other.confusion,
            self.by_k + other.by_k,
            self.curve + other.curve if self.curve and other.curve else None,
            self.in_top_five + other.in_top_five,
        )

    def losses(self) -> Array:
        """Return the error rate of each k, or infinity where no row was answered."""
        return np.where(self.by_k[:, 0], self.by_k[:, 1] / np.maximum(self.by_k[:, 0], 1), np.inf)

    def each_k(self) -> list[ScoresAtK]:
        """Return the main scores for each k from 1."""
        table = []
        for k, (rows, errors, tp, fn, fp) in enumerate(self.by_k.tolist(), 1):
            binary = BinaryScores.of(tp, fn, fp, rows - tp - fn - fp) if self.curve else None
            table.append(ScoresAtK(k, None, errors, ratio(errors, rows), binary))
        return table

    def per_class(self) -> tuple[Array, Array, Array, Array]:
        """Return the tp, fn, fp and tn of each class against the rest."""
        tp = self.confusion.diagonal()
        fn, fp = self.confusion.sum(axis=1) - tp, self.confusion.sum(axis=0) - tp
        return tp, fn, fp, self.by_k[-1, 0] - tp - fn - fp

    def _confused_pairs(self, names: Sequence[str]) -> list[ConfusedPair]:
        cells = self.confusion.tocoo()
        largest = least(MAX_LISTED, np.flatnonzero(cells.row != cells.col), -cells.data)
        return [
            ConfusedPair(names[cells.row[at]], names[cells.col[at]], int(cells.data[at]))
            for at in sorted(largest, key=lambda at: (-cells.data[at], at))
        ]

    def finish(self, names: Sequence[str]) -> ClassificationScores:
        """Turn the counts of all rows into scores."""
        by_k, (rows, errors) = self.each_k(), self.by_k[-1, :2].tolist()
        shares = {"error_rate": (errors, rows), "accuracy": (rows - errors, rows)}
        if binary := by_k[-1].binary:
            shares |= fractions(binary.tp, binary.fn, binary.fp, binary.tn)
            del shares["f_score"]  # It is no share of rows, so Wilson's interval does not apply.

        counts = tp, fn, fp, _ = self.per_class()
        support, is_dense = tp + fn, len(names) <= MAX_DENSE_CLASSES
        rates = {name: a / np.maximum(b, 1) for name, (a, b) in fractions(*counts).items()}
        listed = np.arange(len(names))
        if not is_dense:
            hardest = least(MAX_LISTED, np.flatnonzero(support), rates["f_score"], -support)
            listed = np.union1d(hardest, support.argmax())
        columns = (column[listed].tolist() for column in (support, *counts, *rates.values()))
        return ClassificationScores(
            scored=rows,
            errors=errors,
            confusion=self.confusion.toarray() if is_dense else None,
            confused_pairs=None if is_dense else self._confused_pairs(names),
            error_rate=ratio(errors, rows),
            accuracy=ratio(rows - errors, rows),
            binary=binary,
            areas=self.curve.areas() if self.curve else None,
            intervals={name: wilson(*pair) for name, pair in shares.items()},
            top5_accuracy=ratio(self.in_top_five, rows),
            balanced_accuracy=_mean(rates["detection_rate"], support > 0),
            macro={name: _mean(rate, support + fp > 0) for name, rate in rates.items()},
            weighted={name: _mean(rate, support) for name, rate in rates.items()},
            per_class=list(map(ClassScores, (names[code] for code in listed.tolist()), *columns)),
            by_k=by_k,
            by_threshold=self.curve.points() if self.curve else None,
        )


def _count_in_top_five(truth: Array, votes: Votes, scored: Array, rule: DecisionRule) -> int:
    """Count the scored rows whose true class is among the five with the most votes."""
    labels, weights = votes.neighbor_labels, votes.weights
    found = scored & ((labels == truth[:, None]) & (weights > 0)).any(axis=1)
    if min(labels.shape[1], rule.class_count) > 5:
        # Ranking sorts, so it is kept to the rows whose true class may not have won.
        open_ = found & ((votes.predicted != truth) | (rule.positive is not None))
        found[open_] = ranks(truth[open_], labels[open_], weights[open_]) < 5
    return int(found.sum())


def _mean(values: Array, weights: Array) -> float | None:
    return ratio(math.fsum((values * weights).tolist()), int(weights.sum()))
