"""What a worker may hold, and what a search holds. benchmarks/planning.py checks the figures."""

import ctypes
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from dask.array.core import Array as DaskArray

from knndist.rows.blocks import LazyRows, values_per_row
from knndist.rows.dask_arrays import Source
from knndist.storage.arrays import DECODED_BYTES

MIB = 1 << 20

PROCESS_BYTES = 310 * MIB
"""Python with Dask, Zarr and Numba loaded, after compiling the kernels."""

LEAST_TASK_BYTES = 48 * MIB
"""What the stages take whose blocks have a fixed size: reading, learning and voting."""

COMFORT, BRINK = 0.6, 0.9
"""Shares of a worker's memory. Dask spills above the first, and restarts it near the second."""

CANDIDATE_BYTES = 24

_SCREEN_BYTES = 20 * MIB
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Arrow and each of Zarr's threads would have a heap of their own, and keep what they free."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def threads_within(memory: int) -> int:
    """The most that leave an ordinary job room in a worker of this size."""
    return max(0, int(BRINK * memory - PROCESS_BYTES) // LEAST_TASK_BYTES)


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    memory: int
    """Bytes, for each worker."""

    @property
    def cores(self) -> int:
        return self.count * self.threads

    @property
    def task_memory(self) -> int:
        """What a task of any stage should keep to. Under a low limit, speed goes before comfort."""
        comfortable, most = (
            int(share * self.memory - PROCESS_BYTES) // self.threads for share in (COMFORT, BRINK)
        )
        return max(comfortable, min(most, 2 * LEAST_TASK_BYTES), LEAST_TASK_BYTES)

    def peak_bytes(self, task_bytes: int) -> int:
        return PROCESS_BYTES + self.threads * max(task_bytes, LEAST_TASK_BYTES)


@dataclass(frozen=True)
class Shape:
    """What planning needs to know of a set of rows."""

    rows: int
    width: int
    dtype: np.dtype[Any]
    stored_chunk: tuple[int, ...] = (1, 1)
    streamed: bool = True
    """A task takes a block at a time. Otherwise it is handed its whole chunk."""

    kept_chunk: int | None = None
    """The rows in a chunk of a search that has begun. A task may take fewer, but not more."""

    prepared_size: int = 0
    """Bytes for each value, if the metric makes a copy of its own."""

    @classmethod
    def of(cls, rows: Source) -> Self:
        stored = rows.stored_chunk if isinstance(rows, LazyRows) else (1, 1)
        (count, width), streamed = rows.shape, not isinstance(rows, DaskArray)
        if (values := values_per_row(rows)) is None:
            return cls(count, width, rows.dtype, stored, streamed)
        # As dense float64 rows that take as much memory, with all their indices and copies.
        width = math.ceil(3 * values) + 1
        return cls(count, width, np.dtype(float), (stored[0], width), streamed)

    @property
    def stored_chunk_bytes(self) -> int:
        return math.prod(self.stored_chunk) * self.dtype.itemsize

    def row_bytes(self, working_size: int) -> int:
        """As stored, as the kernels take it, and as flags."""
        size = self.dtype.itemsize
        return (
            self.width * (size + working_size * (working_size != size) + self.prepared_size + 1)
            + 64
        )

    def decoding_bytes(self, rows: int) -> int:
        """The stored chunks that Zarr works on together, each both packed and unpacked."""
        height, width = self.stored_chunk[0], self.stored_chunk[-1]
        touched = math.ceil(rows / height) * math.ceil(self.width / width) * self.stored_chunk_bytes
        return 2 * max(self.stored_chunk_bytes, min(touched, DECODED_BYTES))


@dataclass(frozen=True)
class Footprint:
    """The memory of one pair task, in the two parts that a plan can trade."""

    test: Shape
    train: Shape
    k: int
    working_size: int

    def of_queries(self, rows: int) -> int:
        """The rows, their rounded copy, and their lists: growing, finished and being merged."""
        rounded = 6 * self.test.width
        lists = max(rows, self.test.kept_chunk or 0) * self.k * 6 * CANDIDATE_BYTES
        return rows * (self.test.row_bytes(self.working_size) + rounded) + lists

    def of_block(self, rows: int) -> int:
        handed = 0 if self.train.streamed else 4 * self.train.row_bytes(0)
        return rows * (self.train.row_bytes(self.working_size) + handed)

    def total(self, queries: int, block: int) -> int:
        decoding = max(self.test.decoding_bytes(queries), self.train.decoding_bytes(block))
        strip = 3 * min(64, block) * 4 * self.train.width  # the least that the filter takes at once
        return self.of_queries(queries) + self.of_block(block) + decoding + strip + _SCREEN_BYTES
