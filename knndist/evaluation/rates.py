"""The detection rate, false alarm rate, precision and F-score, from the four confusion counts."""

import math
from dataclasses import dataclass
from typing import Self, TypeVar

from knndist.rows.blocks import Array

Count = TypeVar("Count", int, Array)

_Z = 1.959963984540054
"""95 % of a normal distribution lies within this many standard deviations."""


@dataclass(frozen=True)
class BinaryScores:
    """One class against the rest. A rate with a zero denominator is None."""

    tp: int
    fn: int
    fp: int
    tn: int
    detection_rate: float | None
    false_alarm_rate: float | None
    precision: float
    """It is 1 if there was no alarm, since no alarm was wrong."""

    f_score: float | None

    @classmethod
    def of(cls, tp: int, fn: int, fp: int, tn: int) -> Self:
        """Compute the rates from the counts."""
        rates = {name: ratio(*pair) for name, pair in fractions(tp, fn, fp, tn).items()}
        rates["precision"] = rates["precision"] if tp + fp else 1.0
        return cls(tp, fn, fp, tn, **rates)  # type: ignore[arg-type]


def fractions(tp: Count, fn: Count, fp: Count, tn: Count) -> dict[str, tuple[Count, Count]]:
    """Return the numerator and the denominator of each rate."""
    return {
        "detection_rate": (tp, tp + fn),
        "false_alarm_rate": (fp, fp + tn),
        "precision": (tp, tp + fp),
        "f_score": (2 * tp, 2 * tp + fp + fn),
    }


def ratio(part: float, whole: float) -> float | None:
    """Return part / whole, or None if the whole is 0."""
    return part / whole if whole else None


def wilson(hits: int, trials: int) -> list[float] | None:
    """Return Wilson's 95 % interval for a rate. Unlike the normal one, it holds near 0 and 1."""
    if not trials:
        return None
    center = hits + _Z**2 / 2
    spread = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4)
    low, high = ((center + side * spread) / (trials + _Z**2) for side in (-1, 1))
    return [low if hits else 0.0, high if hits < trials else 1.0]
