"""Numbers filled and scaled, and categories spread out. A row's bits depend on that row alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.rows.blocks import Array, Block
from knndist.rows.encoded import dense


@dataclass(frozen=True)
class Scaling:
    """(x − origin) / spread, with the training mean in place of a gap."""

    fill: Array | None = None
    origin: Array | None = None
    spread: Array | None = None

    @property
    def is_idle(self) -> bool:
        return self.fill is None and self.origin is None and self.spread is None

    def __call__(self, block: Block) -> Block:
        """Sparse rows stay so, unless they are shifted."""
        if isinstance(block, np.ndarray) or self.origin is not None:
            return self._scaled(dense(block), slice(None))
        values = self._scaled(block.data, block.indices)
        return csr_array((values, block.indices, block.indptr), shape=block.shape)

    def _scaled(self, stored: Array, columns: Array | slice) -> Array:
        values = stored.astype(np.float64)
        if self.fill is not None:
            np.copyto(values, self.fill[columns], where=np.isnan(values))
        with np.errstate(over="ignore"):  # the search refuses what is infinite
            if self.origin is not None:
                values -= self.origin[columns]
            if self.spread is not None:
                values /= self.spread[columns]
        return values


@dataclass(frozen=True)
class Levels:
    """Numbers the values of all categorical columns in one series.

    A column has a level for each training category, one for a gap if it had any in training, and
    a last one for whatever else a test row holds.
    """

    columns: Array
    categories: Array
    sizes: Array

    @classmethod
    def of(cls, categories: dict[int, tuple[str, ...]], has_gaps: Array) -> Self:
        columns = np.array(sorted(categories), np.intp)
        counts = np.array([len(categories[at]) for at in columns.tolist()], np.intp)
        return cls(columns, counts, counts + has_gaps[columns] + 1)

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
    """A table's numbers, and then its categories."""

    numeric: Array
    scaling: Scaling
    levels: Levels
    embed: Callable[[Array], Array]
    """From rows of levels to rows of features."""

    def __call__(self, block: Block) -> Array:
        block = dense(block)
        categories = self.embed(self.levels(block))
        if not len(self.numeric):
            return categories
        return np.concatenate([self.scaling(block[:, self.numeric]), categories], axis=1)


def as_codes(levels: Array) -> Array:
    return levels.astype(np.float32)


def one_hot(width: int, height: float, levels: Array) -> Array:
    features = np.zeros((len(levels), width), np.float32)
    np.put_along_axis(features, levels, height, axis=1)
    return features


def looked_up(table: Array, levels: Array) -> Array:
    """Each level's row of the table, side by side."""
    return table.take(levels, axis=0).reshape(len(levels), levels.shape[1] * table.shape[1])
