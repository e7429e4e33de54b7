"""A radius search as a stage of a run: it is estimated first, and saved piece by piece."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from knndist.cluster.runner import Chain, Runner
from knndist.planning.plan import Plan
from knndist.rows.blocks import Array, load, spans, stack_blocks
from knndist.rows.dask_arrays import token_of
from knndist.rows.encoded import rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import spread_runs
from knndist.search.chunk_pair import Watcher, search
from knndist.search.graph import RowSet, add_grid
from knndist.search.radius import PAIR, USUAL_LENGTH, RadiusLists, TooManyPairsError
from knndist.search.radius_store import Pieces, RadiusStore
from knndist.search.scan import SearchParams
from knndist.search.tasks import Tasks
from knndist.search.top_k import NO_ROW, tie_salts
from knndist.search.windowed import SearchOutcome

_PAIR_BYTES = 256
"""Of a task's memory for each pair: it is found, merged, sorted and saved, beside the search."""

_MIN_TASK_PAIRS = 1 << 16
_SAMPLE_RUNS, _QUERY_RUN, _TRAIN_RUN, _RUN_CELLS = 16, 16, 512, 1 << 16


@dataclass(frozen=True)
class PairEstimate:
    """How many pairs a search will find, judged by a sample of its pairs."""

    likely: float
    at_least: float
    """Three standard errors fewer."""


def estimate_pairs(
    test: RowSet, train: RowSet, params: SearchParams, radius: float
) -> PairEstimate:
    """Search a sample of the training rows for a sample of the queries, in this process."""
    queries, rows = (
        _sample(test, _QUERY_RUN, params.seed + 1),
        _sample(train, _TRAIN_RUN, params.seed),
    )
    params = replace(params, k=USUAL_LENGTH, radius=radius)
    hits = len(
        search(
            queries.rows, queries.metadata, rows.rows, rows.metadata, None,
            params=params, block_rows=len(rows),
        )
    )  # fmt: skip
    scale = len(test) * len(train) / (len(queries) * len(rows))
    return PairEstimate(scale * hits, scale * max(0, hits - 3 * math.sqrt(hits)))


def _sample(side: RowSet, length: int, seed: int) -> RowSet:
    length = min(length, rows_within_cells(_RUN_CELLS, side.rows))
    runs = [side[run] for run in spread_runs(len(side), _SAMPLE_RUNS, length, seed)]

    def joined(parts: list[Any]) -> Any:
        return None if parts[0] is None else stack_blocks(list(map(load, parts)))

    metadata = RowMetadata(
        side.metadata.source,
        joined([run.metadata.row_numbers() for run in runs]),
        labeled=joined([run.metadata.labeled for run in runs]),
        groups=joined([run.metadata.groups for run in runs]),
    )
    return RowSet(joined([run.rows for run in runs]), metadata)


@dataclass(frozen=True)
class RadiusStage:
    """Searches for the queries that `store` has no piece for, and then joins the pieces.

    Each run of queries takes the same grid of chunk pairs and the same merge tree as k-NN. Its
    lists may turn out longer than memory allows. It is then divided, and searched again.
    """

    test: RowSet
    train: RowSet
    params: SearchParams
    plan: Plan
    store: RadiusStore
    expected_pairs: float

    def run(self, runner: Runner) -> SearchOutcome:
        """Search, and mark the store as complete."""
        saved, observer, rows = self.store.pieces.cover(), runner.observer, len(self.test)
        fitting = int(self._max_pairs / 2 * rows / max(self.expected_pairs, 1))
        height = max(1, min(self.plan.test_chunk, fitting))
        gaps = zip([0, *(p.stop for p in saved)], [*(p.start for p in saved), rows], strict=True)
        lacking = [span for start, stop in gaps for span in spans(stop, height, start)]
        outcome = SearchOutcome(len(lacking), len(saved))

        def hear(pairs: int, compared: int, kernel: str) -> None:
            outcome.pairs_by_kernel[kernel] += pairs or compared
            outcome.pairs_compared += compared
            observer.advance(pairs)

        if lacking:
            done, size = sum(piece.stop - piece.start for piece in saved), len(self.train)
            token = token_of(
                self.test.rows, self.train.rows, self.params, self.plan, self.store.pieces
            )
            with runner.progress_channel(hear) as watcher:
                observer.expect(rows * size, "pairs", done * size, rows=rows, rows_done=done)
                chains = (self._searches(span, token, watcher, runner) for span in lacking)
                runner.run_chains(chains, self.plan.workers.cores + 1)
        self.store.assemble(rows)
        return outcome

    @property
    def _max_pairs(self) -> int:
        return self.plan.workers.task_memory // _PAIR_BYTES

    def _searches(self, rows: slice, token: str, watcher: Watcher, runner: Runner) -> Chain:
        count = rows.stop - rows.start
        if (yield self.graph(rows, token, watcher)):
            runner.observer.advance(rows=count)
            return
        for part in spans(rows.stop, math.ceil(count / 4), rows.start):
            yield from self._searches(part, token, watcher, runner)

    def graph(self, rows: slice, token: str, watcher: Watcher | None = None) -> Delayed:
        """Return the graph that saves these queries' lists, and tells whether they fitted."""
        test, radius, limit = self.test[rows], self.store.radius, self.store.limit
        if limit:  # These are the k nearest, with the radius as their first bound.
            params, bound = replace(self.params, k=limit), np.full(len(test), radius)
        else:
            chunks = len(self.plan.train_spans(len(self.train)))
            most = max(self._max_pairs // chunks, _MIN_TASK_PAIRS) if len(test) > 1 else None
            params, bound = (
                replace(self.params, k=USUAL_LENGTH, radius=radius, max_pairs=most),
                None,
            )
        tasks = _RadiusTasks(
            token_of(token, rows.start, rows.stop), watcher, self.plan.workers.cores
        )
        [found] = add_grid(tasks, test, [slice(0, len(test))], self.train, params, self.plan, bound)
        save = partial(_save, self.store.pieces, rows, params, radius)
        return Delayed(tasks.add("save", (0,), save, found).key, tasks.graph)


class _RadiusTasks(Tasks):
    """Tasks whose searches report too many pairs by a result, which passes up the merge tree."""

    def add_watched(
        self, name: str, index: tuple[int, ...], function: Callable[..., Any], *arguments: Any
    ) -> Any:
        return super().add_watched(name, index, partial(_unless_too_many, function), *arguments)


def _unless_too_many(pair_task: Callable[..., Array], *arguments: Any, **settings: Any) -> Array:
    try:
        return pair_task(*arguments, **settings)
    except TooManyPairsError:
        return np.array([(np.inf, NO_ROW, 0)], PAIR)


def _save(pieces: Pieces, rows: slice, params: SearchParams, radius: float, found: Array) -> bool:
    if params.radius is None:
        kept = (found["distance"] <= radius) & (found["row"] != NO_ROW)
        indptr = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
        lists = RadiusLists(indptr, found["row"][kept], found["distance"][kept])
    elif (found["row"] == NO_ROW).any():
        return False
    else:
        salts = tie_salts(params.ties, params.seed, np.arange(rows.start, rows.stop))
        lists = RadiusLists.of(found, salts)
    pieces.save(rows, lists)
    return True
