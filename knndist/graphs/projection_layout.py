"""How a projection is cut into tasks, and what one of them holds."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from dask.array.core import Array as DaskArray

from knndist.kernels.projection import TILE_BYTES
from knndist.methods.projection import STRIP, Projector, power_of_two_from
from knndist.rows import Block, LazyRows

Source: TypeAlias = "LazyRows | Block | DaskArray"

READ_BYTES = 32 << 20
"""A larger read is no faster."""

_SUMS_BYTES = 4 << 20
"""A task's running sums should stay in the cache."""

_LEAST_ROWS = 1024
"""Every chunk of rows draws R anew. With this many, that is a small part of its time."""

_DECODED_AT_ONCE = 10
"""Stored chunks that Zarr works on together, each held both packed and unpacked."""


@dataclass(frozen=True)
class Layout:
    row_chunk: int
    column_chunk: int
    """A task's share of a row."""
    read_width: int
    """The columns that it reads at once."""
    tasks: int
    peak_bytes: int
    """Of one task. Rows that were in memory already are not counted."""


def layout(
    rows: Source, projector: Projector, *, memory: int, cores: int, row_chunk: int | None = None
) -> Layout:
    """The peak exceeds `memory` only if a single row, or the given `row_chunk`, needs more."""
    if row_chunk:
        return _with_row_chunk(rows, projector, row_chunk, memory, cores)
    count, stored = max(1, rows.shape[0]), stored_chunk(rows)[0]
    tallest = max(_LEAST_ROWS, _SUMS_BYTES // (8 * projector.dimensions), stored)
    chunks = math.ceil(count / tallest)
    shares = math.ceil(projector.width / _least_column_chunk(rows, projector))
    if shares < 2 * cores:  # the columns alone cannot keep the cores evenly busy
        chunks = cores * math.ceil(chunks / cores)
    height = math.ceil(count / chunks)
    while True:
        if height > stored and count >= 2 * cores * stored:
            height = stored * round(height / stored)
        found = _with_row_chunk(rows, projector, height, memory, cores)
        if found.peak_bytes <= memory or height == 1:
            return found
        height = height - stored if stored < height <= 4 * stored else height * 3 // 4
        if height > stored:
            height -= height % stored


def stored_chunk(rows: Source) -> tuple[int, ...]:
    """The least that is read at once."""
    if isinstance(rows, LazyRows):
        return tuple(map(min, rows.stored_chunk, (max(1, length) for length in rows.shape)))
    return tuple(max(1, size) for size in rows.chunksize) if isinstance(rows, DaskArray) else (1, 1)


def values_per_row(rows: Source) -> float | None:
    """None for dense rows. What sparse Dask chunks hold is not known until they are computed."""
    if isinstance(rows, LazyRows):
        return rows.values_per_row
    if isinstance(rows, DaskArray):
        return None if isinstance(rows._meta, np.ndarray) else min(rows.shape[1], 1000)
    return None if isinstance(rows, np.ndarray) else rows.nnz / max(1, rows.shape[0])


def _least_column_chunk(rows: Source, projector: Projector) -> int:
    """Sparse rows stay whole, and few stored chunks are decoded by two tasks."""
    stored = stored_chunk(rows)[1]
    if values_per_row(rows) is not None:
        stored = projector.width
    elif isinstance(rows, LazyRows) and stored != power_of_two_from(stored):
        stored *= 4
    return max(projector.segment, power_of_two_from(stored))


def _with_row_chunk(
    rows: Source, projector: Projector, height: int, memory: int, cores: int
) -> Layout:
    width, chunks = projector.width, math.ceil(rows.shape[0] / height)
    column_chunk = _least_column_chunk(rows, projector)
    streams = not isinstance(rows, DaskArray)  # a task is handed its share of a Dask array whole
    while streams and column_chunk < width and chunks * width / column_chunk > 16 * cores:
        column_chunk *= 2
    shares, column_chunk = math.ceil(width / column_chunk), min(column_chunk, width)

    segments = math.ceil(column_chunk / projector.segment)
    held = shares + 5 if shares > 1 else 0
    sums = 8 * projector.dimensions * max(held, segments.bit_length() + 3)
    kernel = projector.dimensions * STRIP * 3 + TILE_BYTES * sums // 2
    working = height * (sums + 8 * min(STRIP, width)) + kernel

    read_width = column_chunk
    if streams and values_per_row(rows) is None:
        stored, wanted = stored_chunk(rows)[1], min(READ_BYTES, memory // 8)
        fitting = wanted // (height * rows.dtype.itemsize * stored)
        read_width = min(column_chunk, stored * max(1, fitting))
    peak = working + _read_bytes(rows, height, read_width)
    return Layout(height, column_chunk, read_width, chunks * (shares + (shares > 1)), peak)


def _read_bytes(rows: Source, height: int, width: int) -> int:
    itemsize: int = rows.dtype.itemsize
    if (values := values_per_row(rows)) is not None:
        return math.ceil(height * values * (3 * itemsize + 40)) + 16 * width  # by row and by column
    flags = height * width * (rows.dtype.kind == "f")
    if isinstance(rows, np.ndarray):
        return flags
    blocks = 1 if width == rows.shape[1] else 3  # a segment's first, the last read and the next
    tall, wide = stored_chunk(rows)
    touched = min(_DECODED_AT_ONCE, math.ceil(height / tall + 1) * math.ceil(width / wide + 1))
    stored = min(touched * tall * wide, math.prod(rows.shape))
    return int(flags + (blocks * height * width + 2 * stored) * itemsize)
