"""Shapes, k and the workers' memory, turned into chunk sizes and a figure for peak memory."""

import math
from dataclasses import dataclass, replace

from knndist.config.job import Chunks
from knndist.errors import InputError
from knndist.planning.costs import Costs
from knndist.planning.memory import BRINK, MIB, Footprint, Shape, Workers
from knndist.rows.blocks import working_type
from knndist.rows.dask_arrays import Source

FAN_IN = 4
"""How many candidate lists one task merges."""

WINDOW_SECONDS = 60
"""Between two checkpoints."""

FEWEST_QUERIES = 96
"""With fewer, a task's time goes to reading."""

_MOST_QUERIES, _MOST_QUERY_BYTES = 32_768, 512 * MIB
_MOST_BLOCK_BYTES, _LEAST_BYTES = 80 * MIB, 4 * MIB
_TRIVIAL_CELLS = 1 << 20
"""Pairs × columns that no metric needs a second core for."""


@dataclass(frozen=True)
class Plan:
    test: Shape
    train: Shape
    k: int
    workers: Workers
    asked: Chunks
    test_chunk: int
    train_chunk: int
    block_rows: int
    filtered: bool = False
    """The metric is known to have a screen on every CPU, so a first window may be long."""

    @property
    def test_chunks(self) -> int:
        return math.ceil(self.test.rows / self.test_chunk)

    @property
    def train_chunks(self) -> int:
        return math.ceil(self.train.rows / self.train_chunk)

    @property
    def lanes(self) -> int:
        """The cores that work on one test chunk."""
        return min(math.ceil(self.workers.cores / max(self.test_chunks, 1)), self.train_chunks)

    @property
    def is_trivial(self) -> bool:
        return _is_trivial(self.test, self.train)

    @property
    def task_bytes(self) -> int:
        footprint = _footprint(self.test, self.train, self.k)
        return footprint.total(self.test_chunk, min(self.block_rows, self.train_chunk))

    @property
    def peak_bytes(self) -> int:
        """Of one worker."""
        return self.workers.peak_bytes(self.task_bytes)

    def seconds(self, costs: Costs) -> float:
        waves = math.ceil(self.test_chunks * self.lanes / self.workers.cores)
        return waves * costs.seconds(self.test_chunk, self.train.rows / self.lanes, self.k)

    def paced(self, costs: Costs) -> "Plan":
        """With training chunks that take a window's time at most, and fill the lanes evenly."""
        if self.asked.train or self.is_trivial:
            return replace(
                self, train_chunk=min(self.asked.train or self.train.rows, self.train.rows)
            )
        lanes = math.ceil(self.workers.cores / max(self.test_chunks, 1))
        lane = self.train.rows / lanes
        windows = costs.seconds(self.test_chunk, lane, self.k) / WINDOW_SECONDS
        if not self.train.streamed:
            windows = max(windows, lane / (2 * self.block_rows))
        return replace(self, train_chunk=math.ceil(lane / math.ceil(windows)))


def plan_search(test: Source, train: Source, k: int, workers: Workers, asked: Chunks) -> Plan:
    plan = plan_shapes(Shape.of(test), Shape.of(train), k, workers, asked)
    refuse_unless_fits(plan.peak_bytes, plan)
    return plan


def plan_shapes(test: Shape, train: Shape, k: int, workers: Workers, asked: Chunks) -> Plan:
    """The quickest plan that fits in memory or, if none does, the smallest."""
    most_queries, block_rows = _largest_that_fit(_footprint(test, train, k), workers, asked)
    heights = [most_queries]
    if not (asked.test or most_queries == test.kept_chunk or _is_trivial(test, train)):
        counts = _even_counts(math.ceil(test.rows / most_queries), workers.cores)
        heights = [min(_storable(math.ceil(test.rows / n), k), most_queries) for n in counts]
    costs = Costs.guessed(train)
    plans = (Plan(test, train, k, workers, asked, rows, 1, block_rows) for rows in heights)
    return min((plan.paced(costs) for plan in plans), key=lambda plan: plan.seconds(costs))


def refuse_unless_fits(peak_bytes: int, plan: Plan) -> None:
    if peak_bytes <= BRINK * plan.workers.memory:
        return
    needed = math.ceil(peak_bytes / BRINK / 1e7) * 10
    ways = [f"Use --memory {needed}MB or more"]
    ways += ["fewer --threads"] * (plan.workers.threads > 1)
    ways += ["a smaller --test-chunk"] * bool(plan.asked.test)
    if max(plan.test.stored_chunk_bytes, plan.train.stored_chunk_bytes) > 16 * MIB:
        ways.append("smaller stored chunks, as knndist ingest writes them")
    raise InputError(
        f"each worker has {plan.workers.memory / 1e6:.0f}MB of memory, but this job needs "
        f"{needed}MB. {', or '.join(ways)}."
    )


def _footprint(test: Shape, train: Shape, k: int) -> Footprint:
    return Footprint(test, train, k, working_type(test.dtype, train.dtype).itemsize)


def _is_trivial(test: Shape, train: Shape) -> bool:
    return test.rows * train.rows * train.width <= _TRIVIAL_CELLS


def _largest_that_fit(footprint: Footprint, workers: Workers, asked: Chunks) -> tuple[int, int]:
    """Queries for a task and rows for a block; if none fit, the least that are worth running.

    Blocks give way first, since fewer queries mean more passes over the training set.
    """
    test, train = footprint.test, footprint.train
    query_bytes = replace(footprint, test=replace(test, kept_chunk=None)).of_queries(1)
    usual = _storable(min(_MOST_QUERIES, _MOST_QUERY_BYTES // query_bytes), footprint.k)
    queries = max(1, min(asked.test or usual, test.kept_chunk or test.rows, test.rows))
    fewest = queries if asked.test else max(1, min(FEWEST_QUERIES, 8 * MIB // query_bytes))
    block_bytes = min(_MOST_BLOCK_BYTES, footprint.of_block(train.rows))
    while True:
        block = _block_rows(train, block_bytes // footprint.of_block(1))
        if footprint.total(queries, block) <= workers.task_memory:
            return queries, block
        can_shrink = queries > fewest
        if block_bytes > _LEAST_BYTES and (
            4 * block_bytes > queries * query_bytes or not can_shrink
        ):
            block_bytes = block_bytes * 3 // 4
        elif can_shrink:
            queries = max(fewest, min(_storable(queries * 3 // 4, footprint.k), queries - 1))
        else:
            return queries, block


def _block_rows(train: Shape, most: int) -> int:
    """Whole stored chunks if possible, so that none is decoded twice."""
    stored = min(train.stored_chunk[0], train.rows)
    parts = math.ceil(stored / max(most, 1))
    if most >= train.rows:
        return train.rows
    return most // stored * stored if parts == 1 else math.ceil(stored / parts)


def _even_counts(fewest: int, cores: int) -> list[int]:
    """Numbers of test chunks that leave no core without a task."""
    sharing = [count for count in range(fewest, cores) if cores % count == 0]
    return [*sharing, math.ceil(fewest / cores) * cores]


def _storable(queries: int, k: int) -> int:
    """Long lists are stored in up to 16 equal parts, which voting can read one by one."""
    return math.ceil(queries / 16) * 16 if queries * k > 1 << 19 and queries > 16 else queries
