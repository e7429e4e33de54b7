"""Shapes, k and the workers' memory, turned into chunk sizes and a figure for peak memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from dask.array.core import Array as DaskArray
from dask.utils import format_bytes

from knndist.errors import InputError
from knndist.graphs.rows import Source
from knndist.job import Chunks
from knndist.rows import LazyRows, values_per_row, working_type

FAN_IN = 4
"""How many candidate lists one task merges."""

MIB = 1 << 20
PROCESS_BYTES = 330 * MIB
"""Python with Dask, Zarr, Numba and the dashboard loaded."""

COMFORT, BRINK = 0.6, 0.9
"""Shares of a worker's memory. Dask spills above the first, and restarts it near the second."""

_SCREEN_BYTES = 36 * MIB
_BLOCK_BYTES, _LEAST_BLOCK_BYTES = 64 * MIB, 4 * MIB
_QUERY_BYTES, _MOST_QUERIES, _FEWEST_QUERIES = 256 * MIB, 32_768, 96
_CANDIDATE_BYTES = 24
_TASK_SECONDS = 30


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
        """What a task of any stage may use."""
        return max(int(COMFORT * self.memory - PROCESS_BYTES) // self.threads, 32 * MIB)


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

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @classmethod
    def of(cls, rows: Source) -> Self:
        stored = rows.stored_chunk if isinstance(rows, LazyRows) else (1, 1)
        count, width = rows.shape
        if (values := values_per_row(rows)) is not None:
            # Planned for as dense float64 rows that take as much memory, with all their indices.
            width = math.ceil(3 * values) + 1
            return cls(
                count, width, np.dtype(float), (stored[0], width), not isinstance(rows, DaskArray)
            )
        return cls(count, width, rows.dtype, stored, not isinstance(rows, DaskArray))

    def read_bytes(self, rows: int, float_size: int) -> int:
        """The rows as stored, as floats and as flags, and the stored chunks being decoded."""
        converted = float_size if float_size != self.itemsize else 0
        height, width = self.stored_chunk[0], self.stored_chunk[-1]
        decoding = min(10, math.ceil(rows / height) * math.ceil(self.width / width))
        held = rows * (self.width * (self.itemsize + converted + 1) + 64)
        return held + decoding * 2 * height * width * self.itemsize


@dataclass(frozen=True)
class Plan:
    test: Shape
    train: Shape
    k: int
    workers: Workers
    float_size: int
    test_chunk: int
    train_chunk: int
    block_rows: int

    @property
    def test_chunks(self) -> int:
        return math.ceil(self.test.rows / self.test_chunk)

    @property
    def train_chunks(self) -> int:
        return math.ceil(self.train.rows / self.train_chunk)

    @property
    def window_chunks(self) -> int:
        """The training chunks between two checkpoints: a minute's worth, and work for all cores."""
        share = math.ceil(self.workers.cores / max(self.test_chunks, 1))
        waves = int(2 * _TASK_SECONDS / self.task_seconds)
        affordable = 16 * MIB // (share * self.test_chunk * self.k * _CANDIDATE_BYTES)
        return min(self.train_chunks, share * max(1, min(waves, affordable, 64)))

    @property
    def windows_at_once(self) -> int:
        """Enough for a task to be waiting whenever a core comes free."""
        return min(self.test_chunks, math.ceil(self.workers.cores / self.window_chunks) + 1)

    @property
    def merge_levels(self) -> int:
        return math.ceil(round(math.log(self.window_chunks, FAN_IN), 9))

    @property
    def task_bytes(self) -> int:
        queries = self.test.read_bytes(self.test_chunk, self.float_size)
        rounded = self.test_chunk * self.test.width * 6
        strip = 3 * 64 * 4 * self.train.width  # the least that the screen takes at once
        lists = self.test_chunk * self.k * (16 + _CANDIDATE_BYTES + 24)
        block = self.train.read_bytes(self.block_rows, self.float_size)
        handed = 0 if self.train.streamed else 2 * self.train.read_bytes(self.train_chunk, 0)
        return queries + rounded + strip + lists + block + handed + _SCREEN_BYTES

    @property
    def peak_bytes(self) -> int:
        """Of one worker: its process, its tasks, and its share of the lists awaiting a merge."""
        waiting = math.ceil((self.window_chunks + 1) * self.windows_at_once / self.workers.count)
        lists = waiting * self.test_chunk * self.k * _CANDIDATE_BYTES
        return PROCESS_BYTES + self.workers.threads * self.task_bytes + lists

    @property
    def task_seconds(self) -> float:
        """A model of one pair task, on a core with AVX2."""
        queries, rows, width = self.test_chunk, self.train_chunk, self.train.width
        reading = (queries + rows) * width * (self.train.itemsize + 1) * 0.5e-9
        screening = queries * rows * (width + 24) / 135e9
        entrants = min(rows, self.k * (1 + 1.5 * math.log(max(rows / self.k, 1))))
        return 0.005 + reading + screening + queries * entrants * (150 + width / 2) * 1e-9

    @property
    def seconds(self) -> float:
        waves = math.ceil(self.test_chunks * self.train_chunks / self.workers.cores)
        return waves * self.task_seconds


def plan_search(test: Source, train: Source, k: int, workers: Workers, asked: Chunks) -> Plan:
    return plan_shapes(Shape.of(test), Shape.of(train), k, workers, asked)


def plan_shapes(queries: Shape, rows: Shape, k: int, workers: Workers, asked: Chunks) -> Plan:
    """The quickest plan that fits in memory."""
    float_size = working_type(queries.dtype, rows.dtype).itemsize
    row_bytes = rows.width * float_size + 64
    most_queries = min(_MOST_QUERIES, max(1, _QUERY_BYTES // (row_bytes + 64 * k)))
    block_bytes = _BLOCK_BYTES
    while True:
        limits = Plan(
            queries, rows, k, workers, float_size,
            test_chunk=max(1, min(asked.test or most_queries, queries.kept_chunk or queries.rows, queries.rows)),
            train_chunk=min(asked.train or rows.rows, rows.rows),
            block_rows=_block_rows(rows, block_bytes // row_bytes),
        )  # fmt: skip
        plan = min(_cuts(limits, asked), key=lambda cut: cut.seconds)
        query_bytes = plan.test_chunk * (3 * row_bytes + 128 * k)
        fewer_queries = not asked.test and (
            plan.test_chunk > _FEWEST_QUERIES or (plan.test_chunk > 1 and query_bytes > 32 * MIB)
        )
        smaller_blocks = block_bytes > _LEAST_BLOCK_BYTES
        if plan.peak_bytes <= COMFORT * workers.memory:
            return plan
        if fewer_queries and (query_bytes > 2 * block_bytes or not smaller_blocks):
            if query_bytes < 4 * MIB and plan.peak_bytes <= BRINK * workers.memory:
                return plan  # still smaller chunks would cost much time and save little
            most_queries = plan.test_chunk // 2
        elif smaller_blocks:
            block_bytes //= 2
        else:
            return _if_it_fits(plan, asked)


def _block_rows(train: Shape, most: int) -> int:
    """Whole stored chunks if possible, so that none is decoded twice."""
    stored = train.stored_chunk[0]
    parts = math.ceil(stored / max(most, 1))
    return most // stored * stored if parts == 1 else math.ceil(stored / parts)


def _cuts(limits: Plan, asked: Chunks) -> Iterator[Plan]:
    """Ways to give every core a task, by cutting the test set further or the training set."""
    cores, fewest = limits.workers.cores, max(limits.test_chunks, 1)
    fixed = asked.test or limits.test_chunk == limits.test.kept_chunk
    for test_chunks in range(fewest, fewest + (1 if fixed else cores)):
        cut = limits if fixed else replace(limits, test_chunk=_part(limits.test, test_chunks))
        least = math.ceil(cut.task_seconds / _TASK_SECONDS)
        if not cut.train.streamed:
            least = max(least, cut.train.rows // (2 * cut.block_rows))
        share = math.ceil(cores / test_chunks)
        for train_chunks in (least, max(least, share - 1), math.ceil(least / share) * share):
            rows = cut.train_chunk if asked.train else _part(cut.train, train_chunks)
            yield replace(cut, train_chunk=rows)


def _part(shape: Shape, parts: int) -> int:
    return max(1, math.ceil(shape.rows / parts))


def _if_it_fits(plan: Plan, asked: Chunks) -> Plan:
    if plan.peak_bytes <= BRINK * plan.workers.memory:
        return plan
    needed = math.ceil(plan.peak_bytes / BRINK / 1e7) * 10
    ways = [f"Use --memory {needed}MB or more"]
    ways += ["fewer --threads"] * (plan.workers.threads > 1)
    ways += ["a smaller --test-chunk"] * bool(asked.test)
    if math.prod(plan.train.stored_chunk) * plan.train.itemsize > _BLOCK_BYTES:
        ways.append("a store with smaller chunks")
    raise InputError(
        f"each worker has {format_bytes(plan.workers.memory)} of memory, but this job needs "
        f"{needed}MB. {', or '.join(ways)}."
    )
