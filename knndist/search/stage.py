"""Runs a search into a store, in windows of training rows, with a checkpoint after each."""

import math
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from knndist.cluster.runner import Chain, Runner
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.planning.plan import Plan
from knndist.planning.windows import Throughput, next_window
from knndist.rows.blocks import Array, spans
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import Watcher
from knndist.search.graph import RowSet, add_grid, kth_distances
from knndist.search.scan import SearchParams
from knndist.search.store import Checkpoint, NeighborStore
from knndist.search.tasks import Tasks
from knndist.search.top_k import NO_ROW, candidates, merge, tie_salts


@dataclass
class SearchOutcome:
    """What one command searched, leaving out what an earlier one had."""

    chunks_searched: int = 0
    chunks_reused: int = 0
    pairs_by_kernel: Counter[str] = field(default_factory=Counter)
    pairs_compared: int = 0


@dataclass
class _WorkerPool:
    """Divides the available cores among the unfinished test chunks."""

    runner: Runner
    planned: Workers
    unfinished: int
    throughput: Throughput = field(default_factory=Throughput)

    @property
    def cores(self) -> int:
        """The cores that there are now, since workers may join and leave."""
        return self.runner.present(self.planned).cores

    @property
    def train_splits(self) -> int:
        return math.ceil(self.cores / self.unfinished)

    def chunks_at_once(self) -> int:
        """Return enough test chunks for a task to be waiting whenever a core comes free."""
        return self.cores * 9 // 8 + 1


@dataclass(frozen=True)
class SearchStage:
    """Fills in the chunks that `store` lacks."""

    test: RowSet
    train: RowSet
    params: SearchParams
    plan: Plan
    store: NeighborStore

    def run(self, runner: Runner) -> SearchOutcome:
        """Search, and mark the store as complete."""
        lacking, observer = self._lacking(runner), runner.observer
        outcome = SearchOutcome(len(lacking), len(self.store.chunks) - len(lacking))

        def count(pairs: int, compared: int, kernel: str) -> None:
            outcome.pairs_compared += compared
            outcome.pairs_by_kernel[kernel] += pairs
            observer.advance(pairs)

        if lacking:
            self.store.mark(complete=False)
            pool = _WorkerPool(runner, self.plan.workers, len(lacking))
            pairs = len(self.test) * len(self.train)
            left = sum(_length(chunk) * (len(self.train) - done) for chunk, done in lacking)
            with runner.listening(count) as watcher:
                whole = len(self.test) - sum(_length(chunk) for chunk, _ in lacking)
                observer.expect(pairs, "pairs", pairs - left, rows=len(self.test), rows_done=whole)
                chains = (self._windows(chunk, done, pool, watcher) for chunk, done in lacking)
                runner.run_chains(chains, pool.chunks_at_once)
        self.store.mark(complete=True)
        return outcome

    def _lacking(self, runner: Runner) -> list[tuple[slice, int]]:
        """Return each unfinished chunk, and how many training rows it has met."""
        chunks = self.store.chunks
        if not self.store.has_work():
            return [(chunk, 0) for chunk in chunks]
        found = runner.map("check", partial(_rows_done, self.store), chunks)
        return [
            (chunk, done) for chunk, done in zip(chunks, found, strict=True) if done is not None
        ]

    def _windows(self, chunk: slice, done: int, pool: _WorkerPool, watcher: Watcher) -> Chain:
        bound, queries = None, _length(chunk)
        while left := len(self.train) - done:
            splits, started = pool.train_splits, time.perf_counter()
            rows, plan = next_window(
                self.plan, queries, left, splits, pool.throughput, bounded=bound is not None
            )
            span = slice(done, done + rows)
            bound = yield replace(self, plan=plan).window(chunk, span, bound, watcher)
            pool.throughput.record(queries * rows / splits, time.perf_counter() - started)
            done += rows
        pool.unfinished -= 1
        pool.runner.observer.advance(rows=queries)

    def window(
        self,
        chunk: slice,
        window: slice,
        bound: Array | None = None,
        watcher: Watcher | None = None,
    ) -> Delayed:
        """Return the graph that takes one test chunk through one window and gives its new bound."""
        test, params = self.test[chunk], replace(self.params, k=self.store.k + 1)
        # These tasks write, so they must not be mistaken for those of an earlier attempt.
        tasks = Tasks(uuid.uuid4().hex, watcher, self.plan.workers.cores)
        parts = list(spans(len(test), self.plan.test_chunk))
        found = add_grid(tasks, test, parts, self.train[window], params, self.plan, bound)
        is_last = window.stop == len(self.train)
        save = partial(_save, self.store, chunk, window, is_last, params, test.metadata)
        return _ending_in(tasks, save, found)


def _ending_in(tasks: Tasks, save: partial[Array | None], found: list[TaskRef]) -> Delayed:
    """Add the task that saves. A lone result is saved by its own task, so that it never waits."""
    if len(found) > 1:
        return Delayed(tasks.add("save", (), save, *found).key, tasks.graph)
    key = found[0].key
    tasks.graph[key] = Task(key, save, tasks.graph[key])
    return Delayed(key, tasks.graph)


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _rows_done(store: NeighborStore, chunk: slice) -> int | None:
    if store.is_done(chunk):
        return None
    progress = store.saved(chunk)
    return progress.rows_done if progress else 0


def _save(
    store: NeighborStore,
    chunk: slice,
    window: slice,
    is_last: bool,
    params: SearchParams,
    metadata: RowMetadata,
    *parts: Array,
) -> Array | None:
    """Save a window's result, and return the new bound. Dask may run this twice."""
    found, earlier = parts[0] if len(parts) == 1 else np.concatenate(parts), store.saved(chunk)
    if earlier and earlier.rows_done >= window.stop:
        return earlier.distances[:, -1].copy()
    if window.start:
        if earlier is None and is_last and store.is_done(chunk):
            return None
        if earlier is None or earlier.rows_done != window.start:
            raise store.lost_checkpoint(chunk)
        salts = tie_salts(params.ties, params.seed, metadata.listed())
        found = merge(found, candidates(earlier.distances, earlier.indices, salts))
    if not is_last:
        store.save(chunk, Checkpoint(window.stop, found["distance"], found["row"]))
        return kth_distances(found)
    _refuse_short_lists(found, store.k, metadata)
    store.finish(chunk, found["distance"], found["row"])
    return None


def _refuse_short_lists(found: Array, k: int, metadata: RowMetadata) -> None:
    for query in np.flatnonzero(found["row"][:, k - 1] == NO_ROW)[:1]:
        allowed = int((found["row"][query] != NO_ROW).sum())
        raise InputError(
            f"k = {k}, but row {metadata.numbers[query]} of {metadata.source} may have only "
            f"{allowed:,} neighbors. Use a smaller -k, with --overwrite."
        )
