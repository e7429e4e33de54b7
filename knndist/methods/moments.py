"""Each column's mean, spread and range. Those of blocks add up to those of the whole."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.rows import Array, Block

_ROUNDING = 1e-9


@dataclass(frozen=True)
class ColumnMoments:
    count: int
    mean: Array
    scatter: Array
    """The sum of the squared deviations from the mean."""

    least: Array
    most: Array

    @classmethod
    def of(cls, block: Block) -> Self:
        """Of one row or more. A sparse block stays sparse."""
        rows, (count, width) = block.astype(float), block.shape
        with np.errstate(over="ignore", invalid="ignore"):
            mean = rows.sum(axis=0) / count
            if isinstance(rows, np.ndarray):
                scatter = np.square(rows - mean).sum(axis=0)
                return cls(count, mean, scatter, rows.min(axis=0), rows.max(axis=0))
            held = np.bincount(rows.indices, np.square(rows.data - mean[rows.indices]), width)
            zeros = count - np.bincount(rows.indices, minlength=width)
            ends = (end.toarray().ravel() for end in (rows.min(axis=0), rows.max(axis=0)))
            return cls(count, mean, held + zeros * mean**2, *ends)

    def __add__(self, other: Self) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        return type(self)(
            count,
            self.mean + gap * (other.count / count),
            self.scatter + other.scatter + gap**2 * (self.count * other.count / count),
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
        )

    @property
    def variance(self) -> Array:
        return self.scatter / self.count

    @property
    def varies(self) -> Array:
        flags: Array = (self.most > self.least) & (self.variance > 0)
        return flags

    @property
    def has_three_values(self) -> Array:
        """A variance reaches (most − mean)(mean − least) only if every value is at one end."""
        widest = (self.most - self.mean) * (self.mean - self.least)
        flags: Array = self.varies & (self.variance < widest * (1 - _ROUNDING))
        return flags

    def unit_scale(self, noise: float = 0) -> Array:
        """What gives each column the variance 1; or 0 where it varies by `noise` at most."""
        live = self.varies & (self.most - self.least > noise)
        return np.divide(1, np.sqrt(self.variance), out=np.zeros(len(live)), where=live)
