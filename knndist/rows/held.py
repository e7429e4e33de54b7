"""Rows in memory, with the interface of stored rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.rows.blocks import Array, Block, LazyRows, values_per_row

_CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class HeldRows(LazyRows):
    """Rows in memory. Reading copies nothing, so a caller must not change what it reads."""

    values: Block

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.values.dtype)

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        """A column is one chunk of up to a million values, and a matrix can be cut at any row."""
        rows, *width = self.shape
        return (1, *width) if width else (max(1, min(rows, _CHUNK_CELLS)),)

    @property
    def values_per_row(self) -> float | None:
        return values_per_row(self.values)

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self:
        return type(self)(self.values[index])

    def read(self) -> Block:
        return self.values

    def write(self, values: Array) -> None:
        self.values[...] = values
