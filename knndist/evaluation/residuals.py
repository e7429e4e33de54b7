"""Scores of a regression. Sums add up across blocks, in a fixed order."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from knndist.evaluation.rates import ratio
from knndist.evaluation.records import OPTIONAL
from knndist.rows.blocks import Array


@dataclass(frozen=True)
class ErrorsAtK:
    """The errors of the mean of the first k neighbors. An undefined one is None."""

    k: int
    rmse: float | None
    mae: float | None
    r2: float | None


@dataclass(frozen=True)
class RegressionScores:
    """The scores of a regression. docs/reference/results.md defines each one."""

    scored: int
    rmse: float | None
    mae: float | None
    r2: float | None
    by_k: list[ErrorsAtK] | None = field(metadata=OPTIONAL)


@dataclass(frozen=True)
class Residuals:
    """Sums over the rows that have both a target and a prediction, with an entry for each k."""

    rows: Array
    squared: Array
    absolute: Array
    mean: Array
    spread: Array
    """Σ (y − mean)², kept about the mean so that a large offset does not cancel."""

    @classmethod
    def of(cls, truth: Array, by_k: Array) -> Self:
        """Sum the errors of one block."""
        errors = by_k - truth[:, None]
        scored = ~np.isnan(errors)

        def total(values: Array) -> Array:
            sums: Array = np.where(scored, values, 0).sum(axis=0)
            return sums

        rows = scored.sum(axis=0)
        # Measured from the least target, equal targets have a spread of exactly 0.
        least = np.where(scored, truth[:, None], np.inf).min(axis=0, initial=np.inf)
        least[rows == 0] = 0
        mean = least + total(truth[:, None] - least) / np.maximum(rows, 1)
        spread = total((truth[:, None] - mean) ** 2)
        return cls(rows, total(errors**2), total(np.abs(errors)), mean, spread)

    def __add__(self, other: Self) -> Self:
        rows, gap = self.rows + other.rows, other.mean - self.mean
        share = other.rows / np.maximum(rows, 1)
        return type(self)(
            rows,
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.mean + gap * share,
            self.spread + other.spread + gap**2 * self.rows * share,
        )

    def losses(self) -> Array:
        """Return the mean squared error of each k, or infinity where no row was answered."""
        return np.where(self.rows, self.squared / np.maximum(self.rows, 1), np.inf)

    def each_k(self) -> list[ErrorsAtK]:
        """Return the scores for each k from 1."""
        columns = (part.tolist() for part in (self.rows, self.squared, self.absolute, self.spread))
        return [
            ErrorsAtK(
                k,
                rmse=math.sqrt(squared / rows) if rows else None,
                mae=ratio(absolute, rows),
                r2=1 - squared / spread if spread else None,
            )
            for k, (rows, squared, absolute, spread) in enumerate(zip(*columns, strict=True), 1)
        ]

    def finish(self) -> RegressionScores:
        """Turn the sums over all rows into scores."""
        by_k = self.each_k()
        return RegressionScores(int(self.rows[-1]), by_k[-1].rmse, by_k[-1].mae, by_k[-1].r2, by_k)
