"""Rows × columns, in memory or yet to be read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = "Array | csr_array"
"""What is read and held at once. Sparse blocks have sorted indices without repeats."""


class LazyRows(ABC):
    """A small, picklable handle on rows that lie elsewhere. Slicing it reads nothing.

    Graphs hold these in place of data, so that each task streams its own blocks.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @property
    @abstractmethod
    def stored_chunk(self) -> tuple[int, ...]:
        """The shape of the least that a read has to decode."""

    @abstractmethod
    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self: ...

    @abstractmethod
    def read(self) -> Block: ...

    @property
    def values_per_row(self) -> float | None:
        """For sparse rows, how many values one holds on average. None for dense rows."""
        return None

    @property
    def ndim(self) -> int:
        return len(self.shape)


Rows: TypeAlias = "LazyRows | Block"


def load(rows: Rows) -> Block:
    return rows.read() if isinstance(rows, LazyRows) else rows


def spans(length: int, step: int, start: int = 0) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover `start` to `length`."""
    return (slice(at, min(at + step, length)) for at in range(start, length, step))


def exact_float(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds every value of these types."""
    fits = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if fits else np.float64)
