"""Measures the costs of a search on this CPU, metric and data, on a sample of the rows."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from knndist.analysis.forecast.preview import picked, spread
from knndist.cluster.resources import MAX_THREADS, machine_limits
from knndist.features.folds import FoldedRows
from knndist.model.fitted import Model, Queries
from knndist.model.search import search_for
from knndist.planning.costs import Costs, insertions
from knndist.planning.memory import INDEXED_QUERIES
from knndist.planning.plan import Plan
from knndist.projection.projector import MIN_SEGMENT, Projector, partial_product, sum_and_scale
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse
from knndist.rows.checks import refuse_non_finite
from knndist.rows.encoded import rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.search import partition
from knndist.search.chunk_pair import search
from knndist.search.graph import RowSet
from knndist.search.scan import SearchParams

T = TypeVar("T")

TRIAL_SECONDS = 0.25
_MAX_QUERIES, _PROJECTED_CELLS = 8192, 1 << 24


_MAX_SAMPLE_VALUES = 1 << 25

_INDEX_GROWTH = 0.25
"""A query's time in an index grows about as this power of its rows."""

_VISIT_SHARE, _READ_SHARE = 2, 0.4
"""Through a partition, a query costs about so many searches of one cell, and a test chunk reads
about this share of the training rows. docs/explanation/partitioning.md has the measurements."""


class Calibration(NamedTuple):
    """What the sample shows of a search."""

    costs: Costs
    projection_seconds: float
    """The time of the projection on the planned workers."""

    is_partitioned: bool
    read_share: float
    """The share of the training rows that a test chunk reads."""


def calibrate(model: Model, asked: Queries, plan: Plan) -> Calibration:
    """Time the job's search on samples of both sets."""
    timed = Stopwatch(min(plan.workers.cores, machine_limits().cores, MAX_THREADS))
    sample, (_, train, params) = partial(_sample, model.projector, timed), search_for(model, asked)
    count = min(2 * plan.block_rows, max(2, _MAX_SAMPLE_VALUES // plan.train.width))
    rows = sample(model.rows, model.train.name, count)
    queries = sample(asked.rows, asked.dataset.name, min(plan.test_chunk, _MAX_QUERIES))
    trials = Trials(queries.block, rows.block, params, plan, timed)
    probed = RowSet.whole(rows.block[: partition.SAMPLE_ROWS], model.train.name)
    skips = not isinstance(train.rows, FoldedRows) and partition.can_skip_most(
        probed, plan.train, params
    )
    is_partitioned = skips and partition.may_pay(plan.train, params, plan)
    if skips and plan.test_chunk >= INDEXED_QUERIES and params.metric.filter_kind == "euclidean":
        costs = trials.indexed_costs(is_partitioned=is_partitioned)
    else:
        costs = trials.costs()
        if is_partitioned:
            costs = costs._replace(pair=costs.pair * _VISIT_SHARE / _cells(plan))
    read_share = _READ_SHARE if is_partitioned else 1
    costs = costs._replace(
        query=costs.query + (queries.reading or Costs.guessed(plan.test).row),
        row=(costs.row + (rows.reading or Costs.guessed(plan.train).row)) * read_share,
    )
    projecting = rows.projecting + (0 if asked.leave_one_out else queries.projecting)
    return Calibration(costs, projecting / plan.workers.cores, is_partitioned, read_share)


def _cells(plan: Plan) -> int:
    return partition.cell_count(plan.train.rows)


@dataclass(frozen=True)
class Stopwatch:
    """Times work on several threads at once, since busy cores slow each other."""

    threads: int

    def __call__(self, work: Callable[[], T], repeats: int = 2) -> tuple[T, float]:
        started = time.perf_counter()
        with ThreadPoolExecutor(self.threads) as pool:
            result, *_ = pool.map(lambda _: work(), range(self.threads * repeats))
        return result, (time.perf_counter() - started) / repeats


class Sample(NamedTuple):
    """Some rows of a set, and what it took to get them."""

    block: Block
    """The rows as the search meets them, in random order."""

    reading: float | None
    """The seconds to read one row. It is None for projected rows, which are not stored yet."""

    projecting: float = 0
    """The seconds that one core takes to project the whole set."""


def _sample(
    projector: Projector | None, timed: Stopwatch, rows: LazyRows, name: str, count: int
) -> Sample:
    width = rows.shape[1]
    if projector:
        rows = rows if is_sparse(rows) or width <= MIN_SEGMENT else rows[:, :MIN_SEGMENT]
        count = min(
            rows_within_cells(_PROJECTED_CELLS, rows), _PROJECTED_CELLS // projector.dimensions + 1
        )
    runs = spread(rows, count)
    block = picked(rows, runs, lambda block, first: refuse_non_finite(block, name, first))
    sizes, seconds = timed(lambda: [rows[run].read().shape[0] for run in runs], 1)
    block = block[np.random.default_rng(0).permutation(block.shape[0])]
    if projector is None:
        return Sample(block, seconds / sum(sizes))
    narrow = replace(projector, width=rows.shape[1])
    small, more = timed(
        lambda: sum_and_scale([partial_product([block], narrow, name, 0, 0)], narrow, name, 0)
    )
    return Sample(small, None, (seconds + more) * rows.shape[0] / len(small) * width / narrow.width)


@dataclass(frozen=True)
class Trials:
    """Times searches among samples of both sets, which are in memory."""

    queries: Block
    rows: Block
    params: SearchParams
    plan: Plan
    timed: Stopwatch

    def costs(self) -> Costs:
        """Return the costs without reading, from a fit to trials that each stress one of them."""
        from scipy.optimize import nnls

        work, seconds = map(np.array, zip(*self._trials(*self._affordable()), strict=True))
        work = work / seconds[:, None]
        scale = work.max(axis=0)
        return Costs(*(nnls(work / scale, np.ones(len(work)))[0] / scale).tolist())

    def indexed_costs(self, *, is_partitioned: bool) -> Costs:
        """Return the costs without reading, where the index of each block skips most pairs."""
        queries, rows = self.queries.shape[0], min(self.rows.shape[0], partition.SAMPLE_ROWS)
        few = max(queries // 4, min(queries, INDEXED_QUERIES))
        self._search(few, rows)  # This loads the kernels.
        short, long = (self.timed(partial(self._search, n, rows))[1] for n in (few, queries))
        query = max(long - short, long / 4) / queries / max(1 - few / queries, 0.25)
        row = max(long - query * queries, 0) / rows
        train = self.plan.train
        block = train.rows / _cells(self.plan) if is_partitioned else self.plan.block_rows
        query *= (block / rows) ** _INDEX_GROWTH
        if is_partitioned:
            # Most of the cells that a test chunk reads get too few queries to be indexed.
            return Costs(_VISIT_SHARE * query, row / 2, 0, 0)
        return Costs(0, row, query / block, 0)

    def _affordable(self) -> tuple[int, int]:
        """Return as many queries and rows as take TRIAL_SECONDS, so a slow metric gets few."""
        most_queries, most_rows = self.queries.shape[0], (self.rows.shape[0] + 1) // 2
        queries, rows = min(8, most_queries), min(64, most_rows)
        self._search(queries, rows)  # This loads the kernels.
        while (queries, rows) != (most_queries, most_rows):
            if self.timed(partial(self._search, queries, rows), 1)[1] > TRIAL_SECONDS:
                break
            if queries == most_queries or rows < min(most_rows, queries + 4 * self.plan.k):
                rows = min(2 * rows, most_rows)
            else:
                queries = min(2 * queries, most_queries)
        return queries, rows

    def _trials(self, queries: int, rows: int) -> Iterator[tuple[list[float], float]]:
        """Yield how much of each kind of work a trial did, and its time."""
        k = self.plan.k
        found, seconds = self.timed(partial(self._search, queries, rows))
        yield [queries, rows, queries * rows, queries * insertions(rows, k)], seconds

        # This is as near as the sample gets to the bound that queries have in the real search.
        rank = min(k, max(1, round(k * rows / self.plan.train.rows)))
        bound = found["distance"][:, min(k - 1, rank - 1 + self.params.leave_one_out)]
        few_queries, few_rows = max(1, queries // 4), max(1, rows // 8)
        for asked, seen in ((queries, rows), (few_queries, rows), (queries, few_rows)):
            _, seconds = self.timed(partial(self._search, asked, seen, bound[:asked]))
            yield [asked, seen, asked * seen, asked * rank * seen / rows], seconds

    def _search(self, queries: int, rows: int, bound: Array | None = None) -> Array:
        """Search the first rows or, under a bound, the last, which did not give that bound."""
        first = 0 if bound is None else self.rows.shape[0] - rows
        return search(
            self.queries[:queries],
            RowMetadata("the test rows", range(queries)),
            self.rows[first : first + rows],
            RowMetadata("the training rows", range(rows)),
            bound,
            params=replace(self.params, k=self.plan.k, leave_one_out=False),
            block_rows=self.plan.block_rows,
        )
