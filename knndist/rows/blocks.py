"""Rows × columns, in memory or yet to be read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse, vstack

from knndist.errors import InputError

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = Array | csr_array
"""Rows in memory. Sparse blocks have sorted indices without repeats."""

_EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this one, and only some beyond it."""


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
        """The shape of the smallest piece that a read has to decode."""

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
class MappedRows(LazyRows):
    """Rows that pass through a cheap function each time they are read."""

    source: Rows
    function: Callable[[Any], Block]
    """It maps a block to a block. A row's result must not depend on the other rows."""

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


def stack_blocks(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else vstack(blocks, "csr")


def values_per_row(rows: Any) -> float | None:
    """Return the mean values in a sparse row, or None if dense. For Dask it is a guess."""
    if isinstance(rows, LazyRows):
        return rows.values_per_row
    if isinstance(getattr(rows, "_meta", rows), np.ndarray):
        return None
    return float(rows.nnz / max(1, rows.shape[0]) if issparse(rows) else min(rows.shape[1], 1000))


def is_sparse(rows: Any) -> bool:
    return values_per_row(rows) is not None


def gather(column: Rows, places: Array) -> Array:
    """Return `column[places]`, reading only the stored chunks that hold them, one at a time."""
    if not isinstance(column, LazyRows):
        return np.asarray(column[places])
    step, values = column.stored_chunk[0], np.empty(places.shape, column.dtype)
    if not places.size:
        return values
    chunks, within = np.divmod(places.ravel(), step)
    order = np.argsort(chunks, kind="stable")
    for run in np.split(order, 1 + np.flatnonzero(np.diff(chunks[order]))):
        start = chunks[run[0]] * step
        values.ravel()[run] = column[start : start + step].read()[within[run]]
    return values


def spans(length: int, step: int, start: int = 0) -> Iterator[slice]:
    """Yield consecutive slices of at most `step` that cover `start` to `length`."""
    return (slice(at, min(at + step, length)) for at in range(start, length, step))


def aligned_spans(length: int, step: int, offset: int) -> Iterator[slice]:
    """Cut a part that begins at `offset` of a whole wherever the whole is cut every `step`."""
    return (slice(max(0, span.start), span.stop) for span in spans(length, step, -(offset % step)))


def exact_float(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """Return the narrower of float32 and float64 that holds every value of these types."""
    fits = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    return np.dtype(np.float32 if fits else np.float64)


def working_type(*dtypes: np.dtype[Any], sparse: bool = False) -> np.dtype[Any]:
    """Return the type in which compiled loops take rows of these types."""
    in_bytes = not sparse and all(np.can_cast(dtype, np.uint8) for dtype in dtypes)
    return np.dtype(np.uint8) if in_bytes else exact_float(*dtypes)


def can_be_inexact(dtype: np.dtype[Any]) -> bool:
    """Return whether this is a 64-bit integer or a long double, which float64 may not hold."""
    return (dtype.kind in "iu" and dtype.itemsize == 8) or (
        dtype.kind == "f" and dtype.itemsize > 8
    )


def inexact(values: Array) -> Array | None:
    """Flag the values that float64 cannot hold, or return None if there are none.

    These are integers that it would round, and long doubles that would become zero or infinite.
    The ordinary rounding of a long double to 53 bits is accepted.
    """
    if not can_be_inexact(values.dtype) or not values.size:
        return None
    is_integer = values.dtype.kind != "f"
    if is_integer and values.min() >= -_EXACT_INTEGERS and values.max() <= _EXACT_INTEGERS:
        return None
    with np.errstate(all="ignore"):
        rounded = values.astype(np.float64)
        flags: Array = rounded.astype(values.dtype) != values
    if is_integer:  # On some CPUs the cast back saturates, which hides rounding at the very top.
        flags |= rounded >= float(np.iinfo(values.dtype).max)
    else:
        was_integer = (np.abs(rounded) > _EXACT_INTEGERS / 2) & (np.abs(rounded) <= 2.0**64)
        flags &= was_integer | np.isinf(rounded) | (rounded == 0)
    return flags if flags.any() else None


def refuse_inexact(block: Block, source: str, first_row: int = 0, first_column: int = 0) -> None:
    """Raise InputError if float64 cannot hold a value. Call this before any cast to a float."""
    flags = inexact(block if isinstance(block, np.ndarray) else block.data)
    if flags is not None:
        raise inexact_error(describe_cell(block, flags, source, first_row, first_column))


def inexact_error(cell: str) -> InputError:
    return InputError(
        f"{cell}, which float64 cannot hold, so distances would be wrong. Subtract an offset from "
        "the column or rescale it, or accept the rounding by converting it to float64 yourself."
    )


def describe_cell(
    block: Block, flags: Array, source: str, first_row: int, first_column: int
) -> str:
    """Name the first flagged cell and its value. A sparse block has one flag per stored value."""
    if isinstance(block, np.ndarray):
        row, column = np.argwhere(flags)[0]
        value = block[row, column]
    else:
        at = np.flatnonzero(flags)[0]
        row, column = np.searchsorted(block.indptr, at, side="right") - 1, block.indices[at]
        value = block.data[at]
    return (
        f"{source}, row {first_row + row}, column {first_column + column} (counting from 0): "
        f"the value is {value!s}"
    )
