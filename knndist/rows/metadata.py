"""The numbers, labels and groups that go with a chunk of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knndist.rows.blocks import Array, Rows, load


@dataclass(frozen=True)
class RowMetadata:
    """Says which rows of which source a chunk holds. It is sliced along with the rows."""

    source: str
    numbers: range | Array
    """The rows' numbers in their source."""

    labeled: Rows | None = None
    """A flag for each row. A training row without a label is never a neighbor."""

    groups: Rows | None = None
    """A code for each row. Two rows with the same code, unless negative, are not neighbors."""

    def __getitem__(self, rows: slice) -> Self:
        flags, groups = (None if of is None else of[rows] for of in (self.labeled, self.groups))
        return replace(self, numbers=self.numbers[rows], labeled=flags, groups=groups)

    @property
    def first(self) -> int:
        return int(self.numbers[0])

    def row_numbers(self) -> Array:
        """Return the rows' numbers as an array."""
        numbers = self.numbers
        return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers

    def loaded_groups(self) -> Array | None:
        return None if self.groups is None else load(self.groups)

    def eligible(self) -> Array:
        """Return the positions of the rows that can be neighbors."""
        if self.labeled is None:
            return np.arange(len(self.numbers))
        return np.flatnonzero(load(self.labeled))
