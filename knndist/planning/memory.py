"""The memory that a worker has and that a search takes. benchmarks/planning.py checks it."""

import ctypes
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from dask.array.core import Array as DaskArray

from knndist.rows.blocks import LazyRows, values_per_row, working_type
from knndist.rows.dask_arrays import Source
from knndist.storage.arrays import DECODED_BYTES

MIB = 1 << 20

PROCESS_BYTES = 310 * MIB
"""The size of a process with Dask, Zarr and Numba loaded, after compiling the kernels."""

MIN_TASK_BYTES = 48 * MIB
"""What a task takes in the stages whose blocks have a fixed size: reading, learning and voting."""

TARGET_SHARE, MAX_SHARE = 0.6, 0.9
"""Dask spills above the first share of a worker's memory, and restarts it near the second."""

CANDIDATE_BYTES = 24

INDEXED_QUERIES = 500
"""With fewer queries than this, a task builds no index of its blocks."""

_FILTER_BYTES = 25 * MIB
_INDEXED_WIDTH, _STRIP_ROWS = 4096, 64
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Make Zarr's threads use one heap, since each heap keeps what it frees.

    Arrow keeps its own allocator. On this heap its aligned buffers would leave holes, which grow
    with the length of a file of long texts.
    """
    with suppress(AttributeError, OSError, TypeError):  # Only glibc has mallopt.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def threads_within(memory: int) -> int:
    """Return how many threads can run an ordinary job in a worker of this size."""
    return max(0, int(MAX_SHARE * memory - PROCESS_BYTES) // MIN_TASK_BYTES)


@dataclass(frozen=True)
class Workers:
    """The workers that a plan is made for."""

    count: int
    threads: int
    memory: int
    """The limit of each worker, in bytes."""

    @property
    def cores(self) -> int:
        return self.count * self.threads

    @property
    def task_memory(self) -> int:
        """The bytes that a task should keep to. Under a low limit it may exceed TARGET_SHARE."""
        target = int(TARGET_SHARE * self.memory - PROCESS_BYTES) // self.threads
        return max(target, min(self.max_task_memory, 2 * MIN_TASK_BYTES), MIN_TASK_BYTES)

    @property
    def max_task_memory(self) -> int:
        """The bytes that a task must keep to."""
        return int(MAX_SHARE * self.memory - PROCESS_BYTES) // self.threads

    def peak_bytes(self, task_bytes: int) -> int:
        """Return the size of a worker in which every thread runs such a task."""
        return PROCESS_BYTES + self.threads * max(task_bytes, MIN_TASK_BYTES)


@dataclass(frozen=True)
class Shape:
    """What planning needs to know of a set of rows."""

    rows: int
    width: int
    dtype: np.dtype[Any]
    stored_chunk: tuple[int, ...] = (1, 1)
    streamed: bool = True
    """Whether a task reads a block at a time. Otherwise it is handed its whole chunk."""

    kept_chunk: int | None = None
    """The rows in a chunk of a search that has begun. A task may take fewer, but not more."""

    prepared_size: int = 0
    """The bytes for each value, if the metric makes a copy of its own."""

    is_sparse: bool = False
    in_memory: bool = False
    """Whether the rows are a NumPy array, whose search is one graph without checkpoints."""

    @classmethod
    def of(cls, rows: Source) -> Self:
        stored = rows.stored_chunk if isinstance(rows, LazyRows) else (1, 1)
        (count, width), streamed = rows.shape, not isinstance(rows, DaskArray)
        if (values := values_per_row(rows)) is None:
            return cls(
                count, width, rows.dtype, stored, streamed, in_memory=isinstance(rows, np.ndarray)
            )
        # Sparse rows count as dense float64 rows that take as much memory, copies included.
        width = math.ceil(3 * values) + 1
        return cls(count, width, np.dtype(float), (stored[0], width), streamed, is_sparse=True)

    @property
    def stored_chunk_bytes(self) -> int:
        return math.prod(self.stored_chunk) * self.dtype.itemsize

    def row_bytes(self, working_size: int) -> int:
        """Return the bytes of a row as it is stored, as the kernels take it, and as flags."""
        size = self.dtype.itemsize
        return (
            self.width * (size + working_size * (working_size != size) + self.prepared_size + 1)
            + 64
        )

    def decoding_bytes(self, rows: int) -> int:
        """Return the bytes of the stored chunks that Zarr decodes at once, packed and unpacked."""
        height, width = self.stored_chunk[0], self.stored_chunk[-1]
        touched = math.ceil(rows / height) * math.ceil(self.width / width) * self.stored_chunk_bytes
        return 2 * max(self.stored_chunk_bytes, min(touched, DECODED_BYTES))


@dataclass(frozen=True)
class Footprint:
    """The memory of the task for one chunk pair."""

    test: Shape
    train: Shape
    k: int
    lists: int = 6
    """How many lists of candidates a query has at once, while they are merged."""

    @property
    def _working_size(self) -> int:
        return working_type(self.test.dtype, self.train.dtype).itemsize

    def of_queries(self, rows: int) -> int:
        """Return the bytes of the queries, their codes, and their lists."""
        lists = max(rows, self.test.kept_chunk or 0) * self.k * self.lists * CANDIDATE_BYTES
        return rows * (self.test.row_bytes(self._working_size) + 6 * self.test.width) + lists

    def of_block(self, rows: int, queries: int) -> int:
        """Return the bytes of a block of training rows, with the index that it may get."""
        train = self.train
        row_bytes = train.row_bytes(self._working_size)
        if not train.streamed:
            row_bytes += 4 * train.row_bytes(0)
        if queries >= INDEXED_QUERIES and train.width <= _INDEXED_WIDTH and not train.is_sparse:
            row_bytes += 5 * train.width + 150
        return rows * row_bytes

    def total(self, queries: int, block: int) -> int:
        """Return the bytes of a task with so many queries and so many rows in a block."""
        decoding = max(self.test.decoding_bytes(queries), self.train.decoding_bytes(block))
        # The filter holds a strip of rows in float32, and its codes, which are padded.
        strip = (4 * min(_STRIP_ROWS, block) + _STRIP_ROWS) * self.train.width
        held = self.of_queries(queries) + self.of_block(block, queries)
        return held + decoding + strip + _FILTER_BYTES
