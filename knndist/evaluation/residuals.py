"""Scores of a regression. Sums add up across chunks, in a fixed order."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.rows.blocks import Array


@dataclass(frozen=True)
class Residuals:
    """Of the rows that have a target and did not abstain, with an entry for each k."""

    rows: Array
    squared: Array
    absolute: Array
    mean: Array
    spread: Array
    """Σ (y − mean)², kept about the mean so that a large offset does not cancel."""

    @classmethod
    def of(cls, truth: Array, by_k: Array) -> Self:
        errors = by_k - truth[:, None]
        scored = ~np.isnan(errors)

        def total(values: Array) -> Array:
            sums: Array = np.where(scored, values, 0).sum(axis=0)
            return sums

        rows = scored.sum(axis=0)
        least = np.where(scored, truth[:, None], np.inf).min(axis=0, initial=np.inf)
        least[rows == 0] = 0  # measured from it, equal targets have a spread of exactly 0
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
        """For each k, what choosing it should keep low."""
        return np.where(self.rows, self.squared / np.maximum(self.rows, 1), np.inf)

    def each_k(self) -> list[dict[str, Any]]:
        columns = (part.tolist() for part in (self.rows, self.squared, self.absolute, self.spread))
        return [
            {
                "k": k,
                "rmse": math.sqrt(squared / rows) if rows else None,
                "mae": absolute / rows if rows else None,
                "r2": 1 - squared / spread if spread else None,
            }
            for k, (rows, squared, absolute, spread) in enumerate(zip(*columns, strict=True), 1)
        ]

    def finish(self) -> dict[str, Any]:
        by_k = self.each_k()
        return {"scored": int(self.rows[-1]), **by_k[-1], "by_k": by_k}
