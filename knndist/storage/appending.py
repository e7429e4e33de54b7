"""Arrays that grow as rows arrive, in bounded memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import Any

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, Rows, inexact, load, spans
from knndist.storage.anndata import CSR
from knndist.storage.arrays import (
    FORMAT,
    MARK,
    SHORT_TEXT_BYTES,
    Group,
    StoredArray,
    create_array,
    fitting_chunks,
    text_bytes,
)
from knndist.storage.sparse import PARTS, index_type
from knndist.storage.views import TEXT, tiles

BUFFER_BYTES = 8 << 20
"""How much is gathered for one write, and moved in one step of a copy."""

SPARE = ".spare"
"""Ends the name of an array's copy while it is rewritten."""

_MAX_TEXTS = 1 << 14
"""The most texts that are read at once from a user's array, since the next may be far longer."""


class GrowingArray:
    """An array whose first rows set its type and chunks. Later rows may cause a rewrite.

    With `base`, it continues that array of another group. Only the chunks that differ from those
    of `base` are then written, so its files are meant to be moved over those of `base`.
    """

    def __init__(self, group: Group, name: str, base: StoredArray | None = None) -> None:
        self._group, self._name, self._base = group, name, base
        self._stored: StoredArray | None = None
        self._waiting: list[Any] = []
        self._waiting_bytes = self.rows = 0
        self._shared_rows = 0
        """The rows at the start whose chunks only `base` holds."""

        if base is None:
            return
        if base.shape[0] <= base.stored_chunk[0]:
            self.append(base)  # Its one chunk may be short, and many short chunks read slowly.
            return
        self.rows, height = base.shape[0], base.stored_chunk[0]
        self._shared_rows = self.rows // height * height
        self._stored = self._create(name, base.shape, base.dtype, base.stored_chunk)
        if self._shared_rows < self.rows:
            _copy(base[self._shared_rows :], self._stored[self._shared_rows :])

    def append(self, rows: Rows) -> None:
        if isinstance(rows, LazyRows) and rows.dtype == TEXT:
            for block in _text_blocks(rows):
                self.append(block)
            return
        self.rows += rows.shape[0]
        size = math.prod(rows.shape) * _cell_bytes(rows)
        if size > BUFFER_BYTES:
            self._flush()
            self._extend(rows)
            return
        self._waiting.append(load(rows))
        self._waiting_bytes += size
        if self._waiting_bytes >= BUFFER_BYTES:
            self._flush()

    def close(self) -> StoredArray | None:
        """Write the last rows, and return the array, or None if nothing was appended."""
        self._flush(last=True)
        return self._stored

    def replace(self, texts: Mapping[int, str]) -> None:
        """Give these rows of a closed array other texts."""
        if not texts or self._stored is None:
            return
        if self._stored.dtype != TEXT:
            chunks = fitting_chunks(self._stored.shape, SHORT_TEXT_BYTES)
            self._stored = self._rewritten(self._stored, TEXT, chunks)
        height = self._stored.stored_chunk[0]
        for chunk, rows in groupby(sorted(texts), lambda row: row // height):
            span = slice(chunk * height, (chunk + 1) * height)
            source = self._base if span.start < self._shared_rows else self._stored
            assert source is not None
            values = source[span].read()
            for row in rows:
                values[row - span.start] = texts[row]
            self._stored[span].write(values)

    def _flush(self, *, last: bool = False) -> None:
        if self._waiting:
            rows = concatenate(self._waiting)
            self._waiting, self._waiting_bytes = [], 0
            self._extend(rows, last=last)

    def _extend(self, rows: Rows, *, last: bool = False) -> None:
        dtype = _common(rows.dtype, rows.dtype if self._stored is None else self._stored.dtype)
        itemsize = max(SHORT_TEXT_BYTES, _cell_bytes(rows)) if dtype == TEXT else dtype.itemsize
        chunks = fitting_chunks((2**62, *rows.shape[1:]), itemsize)
        if self._stored is None:
            chunks = fitting_chunks(rows.shape, itemsize) if last else chunks
            self._stored = self._create(self._name, rows.shape, dtype, chunks)
            _copy(rows, self._stored)
            return
        has_longer_texts = dtype == TEXT and self._stored.stored_chunk[0] > 2 * chunks[0]
        if dtype != self._stored.dtype or has_longer_texts:
            self._stored = self._rewritten(self._stored, dtype, chunks)
        array, start = self._stored.array, self._stored.shape[0]
        array.resize((start + rows.shape[0], *array.shape[1:]))
        self._stored = StoredArray.of(array)
        _copy(rows, self._stored[start:])

    def _rewritten(
        self, old: StoredArray, dtype: np.dtype[Any], chunks: tuple[int, ...]
    ) -> StoredArray:
        """Change the type or the chunks, by way of a spare array, since Zarr cannot rename one."""
        if self._base is not None and self._shared_rows:
            _copy(self._base[: self._shared_rows], old[: self._shared_rows])
            self._shared_rows = 0
        spare = self._create(self._name + SPARE, old.shape, old.dtype, old.stored_chunk)
        _copy(old, spare)
        new = self._create(self._name, old.shape, dtype, chunks)
        _copy(spare, new)
        del self._group[self._name + SPARE]
        return new

    def _create(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: tuple[int, ...]
    ) -> StoredArray:
        base, metadata = self._base, {}
        if base is not None:
            # A reader that opened the base must not take a chunk of another type for its own.
            old_bytes = math.prod(base.stored_chunk) * base.dtype.itemsize
            if dtype != base.dtype and math.prod(chunks) * dtype.itemsize == old_bytes:
                chunks = chunks[0] + 1, *chunks[1:]
            metadata = {"extended": True}
        kind = str if dtype == TEXT else dtype
        return create_array(self._group, name, shape, kind, chunks=chunks, **metadata)


class GrowingSparse:
    """A sparse matrix in AnnData's CSR layout, which grows as wide as its widest rows."""

    def __init__(
        self, group: Group, name: str, base: Sequence[StoredArray] = (), width: int = 0
    ) -> None:
        """`base` holds the data, indices and indptr of a matrix to continue, which has `width`."""
        self._group = group.create_group(name, attributes={MARK: {"format": FORMAT}})
        self._data, self._indices, self._indptr = (
            GrowingArray(self._group, part, held) for part, held in zip_longest(PARTS, base)
        )
        if not base:
            self._indptr.append(np.zeros(1, np.int64))
        self._rows, self._width, self._values = self._indptr.rows - 1, width, self._data.rows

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


def concatenate(blocks: list[Any]) -> Array:
    """Join dense blocks in a type that holds all their values, which is text if any of them is."""
    dtype = _common(*{block.dtype for block in blocks})
    return np.concatenate([_converted(block, dtype) for block in blocks])


def _common(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(*dtypes) if all(dtype.kind in "biuf" for dtype in dtypes) else TEXT


def _cell_bytes(rows: Rows) -> int:
    """Return the mean size of a value. NumPy's itemsize leaves out the characters of a text."""
    if isinstance(rows, np.ndarray) and rows.dtype.kind in "TO":
        return text_bytes(rows)
    return int(rows.dtype.itemsize)


def _text_blocks(texts: LazyRows) -> Iterator[Array]:
    """Read whole stored chunks, as many at once as the texts so far suggest will fit."""
    chunk, start, wanted = texts.stored_chunk[0], 0, 256
    while start < texts.shape[0]:
        block = np.asarray(texts[start : start + max(1, wanted // chunk) * chunk].read())
        yield block
        start, wanted = start + len(block), min(_MAX_TEXTS, BUFFER_BYTES // text_bytes(block))


def _converted(values: Array, dtype: np.dtype[Any]) -> Array:
    """Cast values to the type that they share with other parts, unless that would round them."""
    if dtype.kind == "f" and (flags := inexact(values)) is not None:
        raise InputError(
            f"one part holds the integer {values[flags][0]}, and another holds numbers of a type "
            "that would round it. Save that array with the same type in every part."
        )
    return np.asarray(values, dtype)


def _copy(source: Rows, target: StoredArray) -> None:
    """Copy tile by tile, so that rows of any width pass through little memory."""
    for tile in tiles(target.window, _tile(source, target)):
        target[tile].write(_converted(np.asarray(load(source[tile])), target.dtype))


def _tile(source: Rows, target: StoredArray) -> tuple[int, ...]:
    """Return a shape of whole target chunks that covers a source chunk, if memory allows."""
    theirs = source.stored_chunk if isinstance(source, LazyRows) else (1,) * source.ndim
    height, *widths = (
        ours * math.ceil(size / ours)
        for size, ours in zip(theirs, target.stored_chunk, strict=True)
    )
    if target.dtype == TEXT:  # The chunks were sized by their texts, which the type does not show.
        return height, *widths
    usual, most = (
        cells // math.prod(widths)
        for cells in (BUFFER_BYTES // target.dtype.itemsize, 2 * math.prod(theirs))
    )
    chunk = target.stored_chunk[0]
    return chunk * max(1, max(usual, min(height, most)) // chunk), *widths
