"""Embeddings by how often each value goes with each class: for `hvdm` and `optimal`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.errors import InputError
from knndist.features.encodings import Levels
from knndist.features.folds import FOLDS
from knndist.rows.blocks import Array, Block, spans
from knndist.rows.encoded import dense

BINS = 10
SUM_TOLERANCE = 0.02
"""How far from 1 supplied probabilities may add up, since they may have two decimals."""

_FACTORS_AT_ONCE = 8
"""A product of this many likelihoods cannot underflow."""


def bin_edges(sample: Array) -> Array:
    """Return each column's deciles. A value that is several of them gets a bin of its own."""
    ranked = np.sort(sample, axis=0)  # NaN sorts last.
    present = np.count_nonzero(~np.isnan(ranked), axis=0)
    ranks = np.maximum(np.arange(1, BINS)[:, None] * present - 1, 0) // BINS
    edges = np.take_along_axis(ranked, ranks, axis=0).astype(np.float64)
    edges[:-1] = np.where(edges[:-1] == edges[1:], np.nextafter(edges[:-1], -np.inf), edges[:-1])
    return edges


@dataclass(frozen=True)
class Binning:
    """Turns a row into the levels of its categories, followed by the bins of its numbers."""

    levels: Levels
    numeric: Array
    edges: Array

    @property
    def sizes(self) -> Array:
        return np.concatenate([self.levels.sizes, np.full(len(self.numeric), BINS + 1)])

    def __call__(self, block: Block) -> Array:
        block = dense(block)
        numbers = block[:, self.numeric]
        bins = np.isnan(numbers) * np.uint8(BINS)
        for edge in self.edges:
            bins += numbers > edge
        firsts = self.levels.total + (BINS + 1) * np.arange(len(self.numeric))
        return np.concatenate([self.levels(block), firsts + bins], axis=1)


def class_counts(levels: Array, labels: Array, folds: Array, shape: tuple[int, int]) -> Array:
    """Count the labeled rows by fold, level and class. The counts of blocks can be added."""
    total, classes = shape
    cells = levels * classes + (folds * total * classes + labels)[:, None]
    counts = np.bincount(cells[labels >= 0].ravel(), minlength=FOLDS * total * classes)
    return counts.reshape(FOLDS, total, classes)


def _prior(counts: Array, sizes: Array) -> Array:
    """Return each class's share. The levels of the first column count every row once."""
    rows = counts[: sizes[0]].sum(axis=0)
    prior: Array = rows / rows.sum() if rows.any() else np.full(len(rows), 1 / len(rows))
    return prior


def class_rates(counts: Array, sizes: Array) -> Array:
    """Return (N[v, c] + prior) / (N[v] + 1) for each level v and class c."""
    rates: Array = (counts + _prior(counts, sizes)) / (counts.sum(axis=1, keepdims=True) + 1)
    return rates


@dataclass(frozen=True)
class NaiveBayes:
    """Turns rows of levels into p(class | row)."""

    prior: Array
    likelihoods: Array

    @classmethod
    def of(cls, counts: Array, sizes: Array) -> Self:
        """Fit with add-one smoothing over a column's seen values. An unseen value is ignored."""
        seen = counts.any(axis=1, keepdims=True)
        smoothed = counts + seen
        totals = np.repeat(np.add.reduceat(smoothed, np.cumsum(sizes) - sizes), sizes, axis=0)
        return cls(_prior(counts, sizes), np.where(seen, smoothed / np.maximum(totals, 1), 1))

    def __call__(self, levels: Array) -> Array:
        """Multiply with the exponents kept apart, because logarithms differ between CPUs."""
        joint = np.tile(self.prior, (len(levels), 1))
        exponents = np.zeros(joint.shape, np.int32)
        for columns in spans(levels.shape[1], _FACTORS_AT_ONCE):
            for column in levels[:, columns].T:
                joint *= self.likelihoods.take(column, axis=0)
            joint, carried = np.frexp(joint)
            exponents += carried
        exponents -= exponents[:, self.prior > 0].max(axis=1, keepdims=True)
        return _normalized(np.ldexp(joint, exponents))


def as_probabilities(block: Block) -> Array:
    """Normalize each row. A single column is the probability of the second of two classes."""
    values = dense(block).astype(np.float64)
    return np.hstack([1 - values, values]) if values.shape[1] == 1 else _normalized(values)


def refuse_improbable(block: Block, source: str, first_row: int) -> None:
    values, way = dense(block), "Give one probability a class, or drop features.probabilities."
    for row, column in np.argwhere((values < 0) | (values > 1))[:1]:
        raise InputError(
            f"{source}, row {first_row + row}, column {column} (counting from 0): "
            f"{values[row, column]} is not between 0 and 1. {way}"
        )
    totals = _row_totals(values.astype(np.float64))
    for row in np.flatnonzero((abs(totals - 1) > SUM_TOLERANCE) & (values.shape[1] > 1))[:1]:
        raise InputError(
            f"{source}, row {first_row + row} (counting from 0): its values add up to "
            f"{totals[row]:.4g}, not 1. {way}"
        )


def _row_totals(rows: Array) -> Array:
    """Add up each row strictly from left to right."""
    return np.cumsum(rows, axis=1)[:, -1]


def _normalized(rows: Array) -> Array:
    shares: Array = rows / _row_totals(rows)[:, None]
    return shares
