"""Arrays that grow as rows arrive, in bounded memory."""

import math
from typing import Any

import numpy as np

from knndist.rows import LazyRows, Rows, load, spans
from knndist.storage.anndata import CSR
from knndist.storage.arrays import FORMAT, MARK, Group, StoredArray, create_array, fitting_chunks
from knndist.storage.sparse import index_type
from knndist.storage.views import TEXT, tiles

BUFFER_BYTES = 8 << 20
"""How much is gathered for one write, and moved in one step of a copy."""

SPARE = ".spare"
"""Ends the name of an array's copy while it is widened."""


class GrowingArray:
    """Takes the type of its first rows, and is widened if later ones need more."""

    def __init__(self, group: Group, name: str) -> None:
        self._group, self._name = group, name
        self._stored: StoredArray | None = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def append(self, rows: Rows) -> None:
        size = math.prod(rows.shape) * rows.dtype.itemsize
        if size > BUFFER_BYTES:
            self._flush()
            self._extend(rows)
            return
        self._waiting.append(load(rows))
        self._waiting_bytes += size
        if self._waiting_bytes >= BUFFER_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush(last=True)

    def _flush(self, *, last: bool = False) -> None:
        if self._waiting:
            dtype = _common(*{block.dtype for block in self._waiting})
            rows = np.concatenate(self._waiting, dtype=dtype, casting="unsafe")
            self._waiting, self._waiting_bytes = [], 0
            self._extend(rows, last=last)

    def _extend(self, rows: Rows, *, last: bool = False) -> None:
        if self._stored is None:
            self._stored = self._create(self._name, rows.shape, _common(rows.dtype), last=last)
            _copy(rows, self._stored)
            return
        if (dtype := _common(self._stored.dtype, rows.dtype)) != self._stored.dtype:
            self._stored = self._widened(self._stored, dtype)
        array, start = self._stored.array, self._stored.shape[0]
        array.resize((start + rows.shape[0], *array.shape[1:]))
        self._stored = StoredArray.of(array)
        _copy(rows, self._stored[start:])

    def _widened(self, narrow: StoredArray, dtype: np.dtype[Any]) -> StoredArray:
        """By way of a spare array, since Zarr cannot rename one."""
        spare = self._create(self._name + SPARE, narrow.shape, narrow.dtype)
        _copy(narrow, spare)
        wide = self._create(self._name, narrow.shape, dtype)
        _copy(spare, wide)
        del self._group[self._name + SPARE]
        return wide

    def _create(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], *, last: bool = False
    ) -> StoredArray:
        itemsize = 32 if dtype == TEXT else dtype.itemsize
        chunks = fitting_chunks(shape if last else (2**62, *shape[1:]), itemsize)
        return create_array(
            self._group, name, shape, str if dtype == TEXT else dtype, chunks=chunks
        )


class GrowingSparse:
    """AnnData's CSR layout. It is as wide as its widest rows."""

    def __init__(self, group: Group, name: str) -> None:
        self._group = group.create_group(name, attributes={MARK: {"format": FORMAT}})
        self._data = GrowingArray(self._group, "data")
        self._indices = GrowingArray(self._group, "indices")
        self._indptr = GrowingArray(self._group, "indptr")
        self._indptr.append(np.zeros(1, np.int64))
        self._rows = self._width = self._values = 0

    def append(self, rows: Rows) -> None:
        per_row = rows.values_per_row if isinstance(rows, LazyRows) else None
        if per_row is None:
            self._append(load(rows))
            return
        for span in spans(rows.shape[0], max(1, int(BUFFER_BYTES / 12 / (per_row + 1)))):
            self._append(load(rows[span]))

    def _append(self, block: Any) -> None:
        self._width = max(self._width, block.shape[1])
        self._data.append(block.data)
        self._indices.append(block.indices.astype(index_type(self._width), copy=False))
        self._indptr.append(block.indptr[1:].astype(np.int64) + self._values)
        self._rows += block.shape[0]
        self._values += len(block.data)

    def close(self) -> None:
        for part in (self._data, self._indices, self._indptr):
            part.close()
        self._group.update_attributes(
            {"encoding-type": CSR, "encoding-version": "0.1.0", "shape": [self._rows, self._width]}
        )


def _common(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(*dtypes) if all(dtype.kind in "biuf" for dtype in dtypes) else TEXT


def _copy(source: Rows, target: StoredArray) -> None:
    """Tile by tile, so that rows of any width pass through little memory."""
    for tile in tiles(target.window, _tile(source, target)):
        target[tile].write(np.asarray(load(source[tile]), target.dtype))


def _tile(source: Rows, target: StoredArray) -> tuple[int, ...]:
    """Whole chunks of the target that, memory allowing, cover a chunk of the source."""
    theirs = source.stored_chunk if isinstance(source, LazyRows) else (1,) * source.ndim
    height, *widths = (
        ours * math.ceil(size / ours)
        for size, ours in zip(theirs, target.stored_chunk, strict=True)
    )
    usual, most = (
        cells // math.prod(widths)
        for cells in (BUFFER_BYTES // target.dtype.itemsize, 2 * math.prod(theirs))
    )
    chunk = target.stored_chunk[0]
    return chunk * max(1, max(usual, min(height, most)) // chunk), *widths
