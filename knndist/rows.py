"""Rows × columns, in memory or yet to be read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = Array | csr_array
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


Rows: TypeAlias = LazyRows | Block


@dataclass(frozen=True)
class Mapped(LazyRows):
    """Rows that go through a function as they are read. For what costs less than the read."""

    source: Rows
    function: Callable[[Any], Block]
    """Of a block, row by row: a row's result may not depend on the others."""

    result_dtype: np.dtype[Any]
    row_shape: tuple[int, ...] = ()
    result_values_per_row: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], *self.row_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.result_dtype

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        height = self.source.stored_chunk[0] if isinstance(self.source, LazyRows) else 1
        return height, *self.row_shape

    @property
    def values_per_row(self) -> float | None:
        return self.result_values_per_row

    def __getitem__(self, index: slice | tuple[slice, ...]) -> Self:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        cut = replace(self, source=self.source[rows])
        if not columns:
            return cut
        function, width = self.function, len(range(self.row_shape[0])[columns[0]])
        return replace(
            cut, function=lambda block: function(block)[:, columns[0]], row_shape=(width,)
        )

    def read(self) -> Block:
        return self.function(load(self.source))


def load(rows: Rows) -> Block:
    return rows.read() if isinstance(rows, LazyRows) else rows


def stacked(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else vstack(blocks, "csr")


def values_per_row(rows: Any) -> float | None:
    """None for dense rows. What sparse Dask chunks hold is not known until they are computed."""
    if isinstance(rows, LazyRows):
        return rows.values_per_row
    if isinstance(getattr(rows, "_meta", rows), np.ndarray):
        return None
    return float(rows.nnz / max(1, rows.shape[0]) if issparse(rows) else min(rows.shape[1], 1000))


def is_sparse(rows: Any) -> bool:
    return values_per_row(rows) is not None


def gather(column: Rows, places: Array) -> Array:
    """column[places], reading only the stored chunks that hold them, one at a time."""
    if not isinstance(column, LazyRows):
        return np.asarray(column[places])
    step, values = column.stored_chunk[0], np.empty(places.shape, column.dtype)
    chunks, within = np.divmod(places.ravel(), step)
    order = np.argsort(chunks, kind="stable")
    for run in np.split(order, 1 + np.flatnonzero(np.diff(chunks[order]))):
        start = chunks[run[0]] * step
        values.ravel()[run] = column[start : start + step].read()[within[run]]
    return values


def spans(length: int, step: int, start: int = 0) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover `start` to `length`."""
    return (slice(at, min(at + step, length)) for at in range(start, length, step))


def aligned_spans(length: int, step: int, offset: int) -> Iterator[slice]:
    """Cut a part that begins at `offset` of a whole wherever the whole is cut every `step`."""
    return (slice(max(0, span.start), span.stop) for span in spans(length, step, -(offset % step)))


def exact_float(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds every value of these types."""
    fits = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if fits else np.float64)


def working_type(*dtypes: np.dtype[Any], sparse: bool = False) -> np.dtype[Any]:
    """The type in which compiled loops take rows of these types."""
    in_bytes = not sparse and all(np.can_cast(dtype, np.uint8) for dtype in dtypes)
    return np.dtype(np.uint8) if in_bytes else exact_float(*dtypes)
