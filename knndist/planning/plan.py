"""Chooses a search's chunk sizes from the shapes of its sets, k, and the workers' memory."""

import math
from dataclasses import dataclass, replace

from knndist.config.job import Chunks
from knndist.errors import InputError
from knndist.metrics.registry import REGISTRY, MetricSpec
from knndist.planning.costs import Costs
from knndist.planning.memory import INDEXED_QUERIES, MAX_SHARE, MIB, Footprint, Shape, Workers
from knndist.rows.blocks import spans
from knndist.rows.dask_arrays import Source

FAN_IN = 4
"""How many candidate lists one task merges. A large training set has at least so many chunks."""

WINDOW_SECONDS = 60
"""The time between two checkpoints of a test chunk."""

_MIN_QUERIES = 96
"""With fewer queries, most of a task's time goes to reading."""

_MAX_QUERY_BYTES, _MAX_BLOCK_BYTES, _MIN_BLOCK_BYTES = 1024 * MIB, 80 * MIB, 4 * MIB
_MAX_INDEXED_BYTES = 2048 * MIB
"""An index skips more pairs in a larger block, so blocks for many queries may be this large."""

_LARGE_VALUES = 120_000_000
"""A training set with more values than this is large, even if it would fit in one block."""

_TRIVIAL_VALUES = 1 << 20
"""A search with no more pairs × columns than this needs no second core under any metric."""

_CELL_SPEEDUP = 16
"""How much faster a search through a partition is taken to be, until it has been timed."""

_FIRST_CHUNK_PARTS = 32
"""While the first training chunk is searched other cores wait, so it is this part of their work."""


@dataclass(frozen=True)
class Plan:
    """How a search is cut into chunk pairs, and their training chunks into blocks."""

    test: Shape
    train: Shape
    k: int
    workers: Workers
    asked: Chunks
    test_chunk: int
    train_chunk: int
    block_rows: int
    first_chunk: int = 0
    """If not zero, the rows of a first training chunk, whose neighbors bound all the others."""

    filtered: bool = False
    """Whether the metric has a filter on every CPU, so that the search is known to be fast."""

    speedup: float = 1
    """How much faster skipping is expected to make the search."""

    other_bytes: int = 0
    """The most memory that a task of another stage of the job takes."""

    @property
    def test_chunks(self) -> int:
        return math.ceil(self.test.rows / self.test_chunk)

    @property
    def train_chunks(self) -> int:
        rest = math.ceil((self.train.rows - self.first_chunk) / self.train_chunk)
        return rest + bool(self.first_chunk)

    @property
    def train_splits(self) -> int:
        """How many cores work on one test chunk at once."""
        return min(math.ceil(self.workers.cores / max(self.test_chunks, 1)), self.train_chunks)

    @property
    def is_trivial(self) -> bool:
        return self.test.rows * self.train.rows * self.train.width <= _TRIVIAL_VALUES

    @property
    def is_large(self) -> bool:
        """Whether the training set is larger than a few blocks."""
        rows, width = self.train.rows, self.train.width
        return rows > FAN_IN * self.block_rows or rows * width > _LARGE_VALUES

    @property
    def peak_bytes(self) -> int:
        """The most memory that one worker takes."""
        block = min(self.block_rows, self.train_chunk)
        task_bytes = Footprint(self.test, self.train, self.k).total(self.test_chunk, block)
        return self.workers.peak_bytes(max(task_bytes, self.other_bytes))

    def train_spans(self, rows: int) -> list[slice]:
        """Return the training chunks of so many rows."""
        first = min(self.first_chunk, rows)
        return [*spans(first, max(first, 1)), *spans(rows, self.train_chunk, first)]

    def seconds(self, costs: Costs) -> float:
        """Return the time that the search takes on the planned workers."""
        splits = self.train_splits
        waves = math.ceil(self.test_chunks * splits / self.workers.cores)
        return waves * costs.seconds(self.test_chunk, self.train.rows / splits, self.k)

    def cut(self, rows: int, splits: int, *, waves: int = 1, bounded: bool = False) -> "Plan":
        """Return a plan that gives each of `splits` cores `waves` or more chunks of `rows`.

        Chunks that each start from nothing repeat each other's work. So in a large search, queries
        that are not `bounded` yet get a first chunk.
        """
        if self.asked.train or self.is_trivial:
            return replace(self, train_chunk=min(self.asked.train or rows, rows))
        if self.is_large:
            waves = max(waves, math.ceil(FAN_IN / splits))
        first = 0
        # Dask would load all the chunks of a Dask array while their tasks wait for the bound.
        if self.is_large and self.train.streamed and not bounded:
            first = math.ceil(rows / (waves if splits == 1 else _FIRST_CHUNK_PARTS * splits))
        chunk = first if first and splits == 1 else math.ceil((rows - first) / (splits * waves))
        return replace(self, train_chunk=max(chunk, 1), first_chunk=first)

    def for_cells(self, cells: int) -> "Plan":
        """Return a plan for a partition, which spends the same memory on more queries.

        Its blocks hold one cell, and most of its lists are not merged. Each test chunk reads the
        cells around it, so a few large chunks read less than many small ones.
        """
        footprint, queries = Footprint(self.test, self.train, self.k), self.test_chunk
        block = min(self.block_rows, 2 * math.ceil(self.train.rows / cells))
        room = footprint.of_queries(queries) + footprint.of_block(self.block_rows - block, queries)
        in_cells = replace(footprint, test=replace(self.test, kept_chunk=None), lists=4)
        # A task also holds float32 tables of cells × cells, and flags of queries × cells.
        fitting = (room - 6 * 4 * cells**2) // (in_cells.of_queries(1) + 3 * cells // 8)
        balanced = max(queries, self.test.rows // (4 * self.workers.cores))
        height = queries if self.asked.test else max(min(fitting, balanced), queries // 4, 1)
        return replace(self, test_chunk=height, block_rows=block, speedup=_CELL_SPEEDUP)

    def paced(self, costs: Costs) -> "Plan":
        """Return a plan whose tasks take at most WINDOW_SECONDS and keep the cores evenly busy."""
        splits = math.ceil(self.workers.cores / max(self.test_chunks, 1))
        rows = self.train.rows / splits
        waves = costs.seconds(self.test_chunk, rows, self.k) / WINDOW_SECONDS
        if self.train.in_memory:
            # Short tasks would gain no checkpoint, and every query would walk each one's index.
            waves = 1
        if not self.train.streamed:
            waves = max(waves, rows / (2 * self.block_rows))
        return self.cut(self.train.rows, splits, waves=math.ceil(waves))


def plan_search(
    test: Source | Shape,
    train: Source | Shape,
    k: int,
    workers: Workers,
    asked: Chunks,
    *,
    metric: str | None = None,
    kept_chunk: int | None = None,
    other_bytes: int = 0,
) -> Plan:
    """Return the fastest plan that fits in the workers' memory, or raise InputError if none does.

    `kept_chunk` is the test chunk of a search that has begun, which no task may exceed.
    """
    spec = REGISTRY[metric] if metric else MetricSpec()
    test, train = (rows if isinstance(rows, Shape) else Shape.of(rows) for rows in (test, train))
    if metric:
        test, train = (replace(shape, prepared_size=spec.prepared_size) for shape in (test, train))
    test = replace(test, kept_chunk=kept_chunk)
    most_queries, block_rows = _task_size(Footprint(test, train, k), workers, asked)
    largest = Plan(test, train, k, workers, asked, most_queries, train.rows, block_rows)
    heights = [most_queries]
    if not (asked.test or most_queries == kept_chunk or largest.is_trivial):
        counts = _even_counts(largest.test_chunks, workers.cores)
        heights = [min(_storable(math.ceil(test.rows / n), k), most_queries) for n in counts]
    costs = Costs.guessed(train)
    plans = (replace(largest, test_chunk=height).paced(costs) for height in heights)
    plan = replace(
        min(plans, key=lambda plan: plan.seconds(costs)),
        filtered=spec.filters_sparse if test.is_sparse or train.is_sparse else spec.filters_dense,
        other_bytes=other_bytes,
    )
    _refuse_unless_fits(plan)
    return plan


def _refuse_unless_fits(plan: Plan) -> None:
    if plan.peak_bytes <= MAX_SHARE * plan.workers.memory:
        return
    needed = math.ceil(plan.peak_bytes / MAX_SHARE / 1e7) * 10
    ways = [f"Use --memory {needed}MB or more"]
    if plan.workers.threads > 1:
        ways.append("fewer --threads")
    if plan.asked.test:
        ways.append("a smaller --test-chunk")
    if max(plan.test.stored_chunk_bytes, plan.train.stored_chunk_bytes) > 16 * MIB:
        ways.append("smaller stored chunks, as knndist ingest writes them")
    raise InputError(
        f"each worker has {plan.workers.memory / 1e6:.0f}MB of memory, but this job needs "
        f"{needed}MB. {', or '.join(ways)}."
    )


def _task_size(footprint: Footprint, workers: Workers, asked: Chunks) -> tuple[int, int]:
    """Return the most queries for a task, and the rows of a block."""
    queries, block = _largest_within(workers.task_memory, footprint, workers.cores, asked)
    # With so few rows, the same stored chunks would be decoded again and again.
    if max(queries, block) < min(footprint.train.stored_chunk[0], footprint.train.rows, 64):
        return _largest_within(workers.max_task_memory, footprint, workers.cores, asked)
    return queries, block


def _largest_within(
    memory: int, footprint: Footprint, cores: int, asked: Chunks
) -> tuple[int, int]:
    """Return queries and block rows that fit in `memory` or, if none do, the fewest worth running.

    Blocks shrink first, since fewer queries mean more passes over the training set.
    """
    test, train, k = footprint.test, footprint.train, footprint.k
    query_bytes = replace(footprint, test=replace(test, kept_chunk=None)).of_queries(1)
    usual = _storable(_MAX_QUERY_BYTES // query_bytes, k)
    queries = max(1, min(asked.test or usual, test.kept_chunk or test.rows, test.rows))
    fewest = queries if asked.test else max(1, min(_MIN_QUERIES, 8 * MIB // query_bytes))
    is_indexed = queries >= INDEXED_QUERIES * cores and train.streamed and not train.is_sparse
    block_bytes = _MAX_INDEXED_BYTES if is_indexed else _MAX_BLOCK_BYTES
    block_bytes = max(block_bytes, footprint.of_block(min(train.stored_chunk[0], 64), queries))
    block_bytes = min(block_bytes, footprint.of_block(train.rows, queries))
    while True:
        block = _block_rows(train, block_bytes // footprint.of_block(1, queries))
        if footprint.total(queries, block) <= memory:
            return queries, block
        # A block that is smaller than a stored chunk costs as many passes as few queries do.
        weight = 1 if block < train.stored_chunk[0] or is_indexed else 4
        can_shrink = queries > fewest
        if block_bytes > _MIN_BLOCK_BYTES and (
            weight * block_bytes > queries * query_bytes or not can_shrink
        ):
            block_bytes = block_bytes * 7 // 8
        elif can_shrink:
            queries = max(fewest, min(_storable(queries * 7 // 8, k), queries - 1))
        else:
            return queries, block


def _block_rows(train: Shape, most: int) -> int:
    """Return at most `most` rows: whole stored chunks, or else an equal part of one."""
    if most >= train.rows:
        return train.rows
    stored = min(train.stored_chunk[0], train.rows)
    parts = math.ceil(stored / max(most, 1))
    return most // stored * stored if parts == 1 else math.ceil(stored / parts)


def _even_counts(fewest: int, cores: int) -> list[int]:
    """Return numbers of test chunks that leave no core without a task."""
    sharing = [count for count in range(fewest, cores) if cores % count == 0]
    return [*sharing, math.ceil(fewest / cores) * cores]


def _storable(queries: int, k: int) -> int:
    """Round up a chunk of long lists, so that it can be stored in equal parts for the vote."""
    parts = 1 << (queries * k >> 18).bit_length()
    return math.ceil(queries / parts) * parts if 2 < parts < queries else queries
