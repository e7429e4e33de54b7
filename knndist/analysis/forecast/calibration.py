"""The costs of a search on this CPU, metric and data, from timing it on a sample of the rows."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from knndist.analysis.forecast.preview import picked, spread
from knndist.cluster.resources import MOST_THREADS, allowance
from knndist.model.fitted import Model, Queries
from knndist.model.search import search_for
from knndist.planning.costs import Costs, insertions
from knndist.planning.plan import Plan
from knndist.projection.projector import LEAST_SEGMENT, Projector, finished, unscaled
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse
from knndist.rows.checks import refuse_non_finite
from knndist.rows.encoded import rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
from knndist.search.scan import SearchParams

T = TypeVar("T")

TRIAL_SECONDS = 0.25
_MOST_QUERIES, _PROJECTED_CELLS = 8192, 1 << 24


def measured(model: Model, asked: Queries, plan: Plan) -> tuple[Costs, float]:
    """The search's costs, and the seconds that the projection takes on the planned workers."""
    timed, guess = (
        Stopwatch(min(plan.workers.cores, allowance().cores, MOST_THREADS)),
        Costs.guessed,
    )
    sample = partial(_sample, model.projector, timed)
    rows = sample(model.rows, model.train.name, 2 * plan.block_rows)
    queries = sample(asked.rows, asked.dataset.name, min(plan.test_chunk, _MOST_QUERIES))
    costs = Trials(queries.block, rows.block, search_for(model, asked).params, plan, timed).costs()
    costs = costs._replace(
        query=costs.query + (queries.reading or guess(plan.test).row),
        row=costs.row + (rows.reading or guess(plan.train).row),
    )
    projecting = rows.projecting + queries.projecting * (not asked.leave_one_out)
    return costs, projecting / plan.workers.cores


@dataclass(frozen=True)
class Stopwatch:
    """Does the work on several threads at once, since busy cores slow each other."""

    threads: int

    def __call__(self, work: Callable[[], T], repeats: int = 2) -> tuple[T, float]:
        started = time.perf_counter()
        with ThreadPoolExecutor(self.threads) as pool:
            result, *_ = pool.map(lambda _: work(), range(self.threads * repeats))
        return result, (time.perf_counter() - started) / repeats


class Sample(NamedTuple):
    block: Block
    """As the search meets the rows, in random order."""

    reading: float | None
    """Seconds for each row. Projected rows are not stored yet."""

    projecting: float = 0
    """Seconds of one core, for the whole set."""


def _sample(
    projector: Projector | None, timed: Stopwatch, rows: LazyRows, name: str, count: int
) -> Sample:
    width = rows.shape[1]
    if projector:
        rows = rows if is_sparse(rows) or width <= LEAST_SEGMENT else rows[:, :LEAST_SEGMENT]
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
    small, more = timed(lambda: finished([unscaled([block], narrow, name, 0, 0)], narrow, name, 0))
    return Sample(small, None, (seconds + more) * rows.shape[0] / len(small) * width / narrow.width)


@dataclass(frozen=True)
class Trials:
    """Samples of both sets, in memory."""

    queries: Block
    rows: Block
    params: SearchParams
    plan: Plan
    timed: Stopwatch

    def costs(self) -> Costs:
        """Reading is not included. Each trial leans on another cost, and a fit tells them apart."""
        from scipy.optimize import nnls

        work, seconds = map(np.array, zip(*self._trials(*self._affordable()), strict=True))
        work = work / seconds[:, None]
        scale = work.max(axis=0)
        return Costs(*(nnls(work / scale, np.ones(len(work)))[0] / scale).tolist())

    def _affordable(self) -> tuple[int, int]:
        """As many queries and rows as take TRIAL_SECONDS: a slow metric gets few."""
        most_queries, most_rows = self.queries.shape[0], (self.rows.shape[0] + 1) // 2
        queries, rows = min(8, most_queries), min(64, most_rows)
        self._search(queries, rows)  # loads the kernels
        while (queries, rows) != (most_queries, most_rows):
            if self.timed(partial(self._search, queries, rows), 1)[1] > TRIAL_SECONDS:
                break
            if queries == most_queries or rows < min(most_rows, queries + 4 * self.plan.k):
                rows = min(2 * rows, most_rows)
            else:
                queries = min(2 * queries, most_queries)
        return queries, rows

    def _trials(self, queries: int, rows: int) -> Iterator[tuple[list[float], float]]:
        """For each, how much of each kind of work it did, and its time."""
        k = self.plan.k
        found, seconds = self.timed(partial(self._search, queries, rows))
        yield [queries, rows, queries * rows, queries * insertions(rows, k)], seconds

        # The bound that the queries have for most of the real search, as near as the sample gets.
        rank = min(k, max(1, round(k * rows / self.plan.train.rows)))
        bound = found["distance"][:, min(k - 1, rank - 1 + self.params.leave_one_out)]
        few_queries, few_rows = max(1, queries // 4), max(1, rows // 8)
        for asked, seen in ((queries, rows), (few_queries, rows), (queries, few_rows)):
            _, seconds = self.timed(partial(self._search, asked, seen, bound[:asked]))
            yield [asked, seen, asked * seen, asked * rank * seen / rows], seconds

    def _search(self, queries: int, rows: int, bound: Array | None = None) -> Array:
        """Under a bound it takes other rows than those that gave the bound."""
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
