"""Expands a block of rows into the terms in which a logistic model is linear.

The result is terms × rows, so that each term is one contiguous vector.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.features.column_statistics import Moments
from knndist.rows.blocks import Array, Block
from knndist.rows.encoded import dense

POLYNOMIALS = ("linear", "squares", "quadratic")
KERNEL = "kernel"
LANDMARKS = 300
BANDWIDTHS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
"""The kernel bandwidths to try, as multiples of the median distance between landmarks."""

_ROUNDING = 1e-10


@dataclass(frozen=True)
class Polynomial:
    """The standardized columns, then their squares, then their products in pairs."""

    columns: Array
    """The indices of the columns that are not constant."""

    mean: Array
    scale: Array
    squared: Array
    """Indices into `columns`. A two-valued column is not squared, as that would repeat it."""

    crossed: bool

    @classmethod
    def of(cls, name: str, moments: Moments) -> Self:
        columns = np.flatnonzero(moments.deviation)
        squared = np.flatnonzero(_has_three_values(moments)[columns] & (name != "linear"))
        mean, scale = moments.mean[columns], unit_scale(moments)[columns]
        return cls(columns, mean, scale, squared, name == "quadratic")

    def __len__(self) -> int:
        width = len(self.columns)
        return width + len(self.squared) + self.crossed * width * (width - 1) // 2

    def factors(self) -> list[tuple[int, ...]]:
        """Return, for each term, the columns whose product it is."""
        places = self.columns.tolist()
        pairs = [(a, b) for at, a in enumerate(places) if self.crossed for b in places[at + 1 :]]
        return [(a,) for a in places] + [(places[at],) * 2 for at in self.squared] + pairs

    def write(self, block: Block, out: Array) -> None:
        width = len(self.columns)
        x, at = out[:width], width + len(self.squared)
        np.subtract(dense(block).T[self.columns], self.mean[:, None], out=x)
        x *= self.scale[:, None]
        np.square(x[self.squared], out=out[width:at])
        for first in range(self.crossed * width):
            others = x[first + 1 :]
            np.multiply(x[first], others, out=out[at : at + len(others)])
            at += len(others)


@dataclass(frozen=True)
class Gaussian:
    """The Nyström terms k(x, L) U Λ^−½, whose inner products approximate the Gaussian kernel."""

    mean: Array
    scale: Array
    landmarks: Block
    """Standardized rows. Sparse ones are not centered, as that would make them dense."""

    bandwidth: float
    whitening: Array

    @classmethod
    def of(cls, landmarks: Block, moments: Moments, multiple: float) -> Self | None:
        """Return None if all landmarks are equal. `multiple` is one of BANDWIDTHS."""
        mean, scale = moments.mean, unit_scale(moments)
        points = _standardized(landmarks, mean, scale, like=landmarks)
        squares = _squared_distances(points, points)
        apart = squares[squares > _ROUNDING * _squared_lengths(points).max()]
        if not apart.size:
            return None
        bandwidth = multiple * float(np.median(np.sqrt(apart)))
        values, vectors = np.linalg.eigh(_gaussian(squares, bandwidth))
        kept = values > _ROUNDING * values[-1]
        return cls(mean, scale, points, bandwidth, (vectors[:, kept] / np.sqrt(values[kept])).T)

    def __len__(self) -> int:
        return len(self.whitening)

    def write(self, block: Block, out: Array) -> None:
        points = _standardized(block, self.mean, self.scale, like=self.landmarks)
        kernel = _gaussian(_squared_distances(self.landmarks, points), self.bandwidth)
        np.matmul(self.whitening, kernel, out=out)


Expansion = Polynomial | Gaussian


def unit_scale(moments: Moments, noise: float = 0) -> Array:
    """Return 1 / deviation for each column, or 0 if the deviation is at most `noise`."""
    varies = moments.deviation > noise
    return np.divide(1, moments.deviation, out=np.zeros(len(varies)), where=varies)


def _has_three_values(moments: Moments) -> Array:
    """Flag the columns with more than two values.

    The variance equals (high − mean)(mean − low) only if every value is the low or the high.
    """
    scale = unit_scale(moments)
    above, below = (moments.high - moments.mean) * scale, (moments.mean - moments.low) * scale
    flags: Array = above * below > 1 + 1e-6
    return flags


def _standardized(block: Block, mean: Array, scale: Array, like: Block) -> Block:
    if isinstance(like, np.ndarray):
        return np.subtract(dense(block), mean, dtype=float) * scale
    rows = csr_array(block, dtype=float)
    return csr_array((rows.data * scale[rows.indices], rows.indices, rows.indptr), rows.shape)


def _squared_lengths(points: Block) -> Array:
    return np.asarray((points * points).sum(axis=1))


def _squared_distances(left: Block, right: Block) -> Array:
    squares: Array = dense(left @ right.T)
    squares *= -2
    squares += _squared_lengths(left)[:, None]
    squares += _squared_lengths(right)
    return squares


def _gaussian(squares: Array, bandwidth: float) -> Array:
    """Apply the kernel in place. Clipping the exponent avoids slow subnormal numbers."""
    squares *= -0.5 / bandwidth**2
    return np.asarray(np.exp(squares.clip(-100, 0, out=squares), out=squares))
