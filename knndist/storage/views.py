"""Lazy views that present users' arrays as matrices of features and as columns."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, aligned_spans, can_be_inexact, refuse_inexact

Index = slice | tuple[slice, ...]
Window = tuple[range, ...]

TEXT = np.dtypes.StringDType()


def as_slice(axis: range) -> slice:
    return slice(axis.start, axis.stop)


def tiles(window: Window, steps: Iterable[int]) -> Iterator[tuple[slice, ...]]:
    """Yield slices that cover a window, cut at multiples of `steps` in the whole array.

    The slices are relative to the window's corner.
    """
    axes = zip(window, steps, strict=True)
    return product(*(aligned_spans(len(axis), step, axis.start) for axis, step in axes))


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which kernels take these numbers: native order, and at most 8 bytes."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


@dataclass(frozen=True)
class Windowed(LazyRows):
    """A rectangular window of a larger array. Slicing narrows the window and reads nothing."""

    window: Window = field(kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.window))

    def __getitem__(self, index: Index) -> Self:
        cuts = index if isinstance(index, tuple) else (index,)
        narrowed = tuple(axis[cut] for axis, cut in zip(self.window, cuts, strict=False))
        return replace(self, window=narrowed + self.window[len(cuts) :])


@dataclass(frozen=True)
class Sliceable(Windowed):
    """A window on anything that slices like a NumPy array."""

    open: Callable[[], Any]
    """Called for each read, so that the pages of a memory map do not pile up."""

    @classmethod
    def of(cls, open: Callable[[], Any]) -> Self:
        return cls(open, window=tuple(map(range, open().shape)))

    @classmethod
    def holding(cls, values: Array) -> Self:
        """Return a view of an array in memory."""
        return cls.of(partial(np.asarray, values))

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.open().dtype
        return dtype

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        return getattr(self.open(), "chunks", None) or (1,) * self.ndim

    def read(self) -> Array:
        return np.array(self.open()[tuple(map(as_slice, self.window))], order="C")


@dataclass(frozen=True)
class Flattened(Windowed):
    """Rows × columns in native numbers: a 1-D array is one column, and an image is one row.

    Values that float64 cannot hold are refused as they are read, before anything casts them.
    """

    whole: LazyRows
    name: str

    @classmethod
    def of(cls, whole: LazyRows, name: str) -> LazyRows:
        if whole.ndim == 2 and whole.dtype.isnative and not can_be_inexact(whole.dtype):
            return whole
        return cls(whole, name, window=(range(whole.shape[0]), range(math.prod(whole.shape[1:]))))

    @property
    def dtype(self) -> np.dtype[Any]:
        return native(self.whole.dtype)

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        rows, *others = self.whole.stored_chunk
        return rows, math.prod(others[:1]) * self._inner_size

    @property
    def _inner_size(self) -> int:
        """The number of columns that one step along the second axis covers."""
        return math.prod(self.whole.shape[2:])

    def read(self) -> Array:
        rows, columns = self.window
        first, skipped = divmod(columns.start, self._inner_size)
        lines = slice(first, math.ceil(columns.stop / self._inner_size))
        values = np.asarray(self.whole[(as_slice(rows), lines)[: self.whole.ndim]].read())
        flat = values.reshape(len(rows), math.prod(values.shape[1:]))
        block = flat[:, skipped : skipped + len(columns)]
        refuse_inexact(block, self.name, rows.start, columns.start)
        return np.ascontiguousarray(block, self.dtype)


@dataclass(frozen=True)
class Column(LazyRows):
    """A lazy column with one number or one text for each row."""

    name: str
    values: LazyRows

    categories: "Column | None" = None
    """The names that the values stand for, if they are codes. Code −1 is missing."""

    missing: LazyRows | None = None
    """Flags the rows that have no value."""

    def __post_init__(self) -> None:
        shape, dtype = self.values.shape, self.values.dtype
        if not shape or math.prod(shape[1:]) != 1:
            raise InputError(
                f"{self.name} has the shape {shape}, but should hold one value a row. "
                "If it is one-hot, save its argmax(axis=1)."
            )
        if dtype.kind not in "biufSUTO":
            raise InputError(f"{self.name} holds {dtype}. Save it as numbers or text.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:1]

    @property
    def dtype(self) -> np.dtype[Any]:
        plain = self.categories is None and self.missing is None
        return native(self.values.dtype) if plain and self.values.dtype.kind in "biuf" else TEXT

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        return self.values.stored_chunk[:1]

    def __getitem__(self, index: Index) -> Self:
        missing = None if self.missing is None else self.missing[index]
        return replace(self, values=self.values[index], missing=missing)

    def read(self) -> Array:
        values = np.asarray(self.values.read()).reshape(-1)
        if self.categories is not None:
            texts = np.append(self.categories.read().astype(TEXT), "")
            if values.dtype.kind not in "iu" or ((values < -1) | (values >= len(texts) - 1)).any():
                raise InputError(f"{self.name} has codes that are no category. Save it again.")
            return np.take(texts, values)
        if values.dtype.kind in "SO":
            values = np.array([_decoded(value) for value in values.tolist()], TEXT)
        values = values.astype(self.dtype, copy=False)
        if self.missing is None:
            return values
        return np.where(np.ravel(self.missing.read()), "", values)


def _decoded(value: object) -> object:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
