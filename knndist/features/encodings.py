"""Scaling of numbers and encoding of categories. A row's result depends on that row alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.rows.blocks import Array, Block
from knndist.rows.encoded import dense


@dataclass(frozen=True)
class Scaling:
    """Computes (x − origin) / spread, after putting `fill` in place of a missing value."""

    fill: Array | None = None
    origin: Array | None = None
    spread: Array | None = None

    def __call__(self, block: Block) -> Block:
        """Scale a block. Sparse rows stay sparse unless they are shifted."""
        if isinstance(block, np.ndarray) or self.origin is not None:
            return self._scaled(dense(block), slice(None))
        values = self._scaled(block.data, block.indices)
        return csr_array((values, block.indices, block.indptr), shape=block.shape)

    def _scaled(self, stored: Array, columns: Array | slice) -> Array:
        values = stored.astype(np.float64)
        if self.fill is not None:
            np.copyto(values, self.fill[columns], where=np.isnan(values))
        with np.errstate(over="ignore"):  # The search refuses infinite values.
            if self.origin is not None:
                values -= self.origin[columns]
            if self.spread is not None:
                values /= self.spread[columns]
        return values


@dataclass(frozen=True)
class Levels:
    """Numbers the values of all categorical columns in one series.

    A column has a level for each training category, one for a missing value if the training set
    had any, and a last one for whatever else a test row holds.
    """

    columns: Array
    categories: Array
    sizes: Array

    @classmethod
    def of(cls, categories: dict[int, tuple[str, ...]], has_missing: Array) -> Self:
        columns = np.array(sorted(categories), np.intp)
        counts = np.array([len(categories[at]) for at in columns.tolist()], np.intp)
        return cls(columns, counts, counts + has_missing[columns] + 1)

    @property
    def total(self) -> int:
        return int(self.sizes.sum())

    def __call__(self, block: Array) -> Array:
        codes = block[:, self.columns]
        within = np.minimum(np.where(np.isnan(codes), self.categories, codes), self.sizes - 1)
        levels: Array = within.astype(np.intp) + (np.cumsum(self.sizes) - self.sizes)
        return levels


@dataclass(frozen=True)
class Encoding:
    """Encodes a table as its scaled numbers, followed by its embedded categories."""

    numeric: Array
    scaling: Scaling
    levels: Levels
    embed: Callable[[Array], Array]
    """Turns rows of levels into rows of features."""

    def __call__(self, block: Block) -> Array:
        block = dense(block)
        categories = self.embed(self.levels(block))
        if not len(self.numeric):
            return categories
        return np.concatenate([self.scaling(block[:, self.numeric]), categories], axis=1)


def as_codes(levels: Array) -> Array:
    return levels.astype(np.float32)


@dataclass(frozen=True)
class OneHot:
    """Gives each level a column, which holds `height` for the rows at that level."""

    width: int
    height: float

    def __call__(self, levels: Array) -> Array:
        features = np.zeros((len(levels), self.width), np.float32)
        np.put_along_axis(features, levels, self.height, axis=1)
        return features


@dataclass(frozen=True)
class Lookup:
    """Replaces each level with its row of the table."""

    table: Array

    def __call__(self, levels: Array) -> Array:
        width = levels.shape[1] * self.table.shape[1]
        return self.table.take(levels, axis=0).reshape(len(levels), width)
