"""How a projection is cut into tasks, and what one of them holds."""

import math
from dataclasses import dataclass
from typing import Any

from dask.array.core import Array as DaskArray

from knndist.kernels.projection import PANEL, TILE_BYTES
from knndist.projection.projector import Projector, needs_copy, power_of_two_from
from knndist.rows.blocks import LazyRows, values_per_row
from knndist.rows.dask_arrays import Source
from knndist.storage.arrays import DECODED_BYTES

READ_BYTES = 32 << 20
"""A larger read is no faster."""

_SUMS_BYTES = 4 << 20
"""A task's running sums should stay in the cache."""

_MIN_ROWS = 1024
"""Every chunk of rows draws R anew. With this many, that is a small part of its time."""


@dataclass(frozen=True)
class Layout:
    row_chunk: int
    column_chunk: int
    """The columns that one task covers."""
    read_width: int
    """The columns that a task reads at once."""
    tasks: int
    peak_bytes: int
    """The memory of one task, not counting rows that were in memory already."""


def layout(
    rows: Source, projector: Projector, *, memory: int, cores: int, row_chunk: int | None = None
) -> Layout:
    """Return the fastest layout whose tasks fit in `memory`.

    They exceed it only for a given `row_chunk`, or if reading one row nearly does.
    """

    def cut(height: int) -> Layout:
        return _with_row_chunk(rows, projector, height, memory, cores)

    if row_chunk:
        return cut(row_chunk)
    allowed = max(memory, 1.25 * cut(1).peak_bytes)
    height, stored = _fastest_height(rows, projector, cores), stored_chunk(rows)[0]
    while cut(height).peak_bytes > allowed:
        height = height * 3 // 4
        if height > stored:
            height -= height % stored
    return cut(height)


def _fastest_height(rows: Source, projector: Projector, cores: int) -> int:
    count, (stored, wide) = max(1, rows.shape[0]), stored_chunk(rows)
    read = (values_per_row(rows) or wide) * rows.dtype.itemsize
    cached = min(_SUMS_BYTES / (8 * projector.dimensions), READ_BYTES / read)
    chunks = math.ceil(count / max(_MIN_ROWS, cached, stored))
    column_chunks = math.ceil(projector.width / _least_column_chunk(rows, projector))
    if column_chunks < 2 * cores:  # The columns alone cannot keep the cores evenly busy.
        chunks = cores * math.ceil(chunks / cores)
    height = math.ceil(count / chunks)
    if chunks > 1 and height > stored and count >= 2 * cores * stored:
        return stored * round(height / stored)
    return height


def stored_chunk(rows: Source) -> tuple[int, ...]:
    """Return the shape of the least that can be read at once."""
    sizes: tuple[Any, ...] = (1, 1)
    if isinstance(rows, LazyRows | DaskArray):
        sizes = rows.stored_chunk if isinstance(rows, LazyRows) else rows.chunksize
    return tuple(max(1, min(pair)) for pair in zip(sizes, rows.shape, strict=True))


def _least_column_chunk(rows: Source, projector: Projector) -> int:
    """Return a width at which sparse rows stay whole, and few stored chunks are decoded twice."""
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
    streams = not isinstance(rows, DaskArray)  # A task gets its part of a Dask array whole.
    while streams and column_chunk < width and chunks * width / column_chunk > 16 * cores:
        column_chunk *= 2
    column_chunks = math.ceil(width / column_chunk)
    read_width = column_chunk = min(column_chunk, width)
    if streams and values_per_row(rows) is None:
        stored = stored_chunk(rows)[1]
        fitting = min(READ_BYTES, memory // 8) // (height * stored * rows.dtype.itemsize)
        read_width = min(column_chunk, stored * max(1, fitting))
    peak = _sums_bytes(projector, height, column_chunks) + _read_bytes(rows, height, read_width)
    return Layout(
        height, column_chunk, read_width, chunks * (column_chunks + (column_chunks > 1)), peak
    )


def _sums_bytes(projector: Projector, height: int, column_chunks: int) -> int:
    """Count the column chunks' sums, those waiting in a pairwise sum, and three in use."""
    segments = math.ceil(projector.width / projector.segment)
    copies = (column_chunks if column_chunks > 1 else 0) + segments.bit_length() + 3
    fixed = PANEL * 12 + TILE_BYTES * 8  # This is a panel of R, and a tile's padding.
    return projector.dimensions * (8 * height * copies + fixed)


def _read_bytes(rows: Source, height: int, width: int) -> int:
    itemsize: int = rows.dtype.itemsize
    if (values := values_per_row(rows)) is not None:
        # Sparse rows are held both by row and by column.
        return math.ceil(height * values * (3 * itemsize + 40)) + 16 * width
    # A value may be copied to float64, and a float needs a flag for whether it is finite.
    extra = 24 * needs_copy(rows.dtype) + (rows.dtype.kind == "f")
    if not isinstance(rows, LazyRows):
        return height * width * (extra + itemsize * isinstance(rows, DaskArray))
    # A segment's first block, the last one read and the next one are held together.
    blocks = 1 if width == rows.shape[1] else 3
    chunk = stored_chunk(rows)
    touched = math.prod(
        min(math.ceil((length - 1) / size) + 1, math.ceil(whole / size))
        for length, size, whole in zip((height, width), chunk, rows.shape, strict=True)
    )
    size = math.prod(chunk) * itemsize  # Each is held both compressed and decoded.
    decoded = 2 * min(touched * size, max(size, DECODED_BYTES))
    return height * width * (extra + blocks * itemsize) + decoded
