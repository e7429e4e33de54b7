"""Takes each test chunk through windows of the training rows, with a checkpoint after each."""

import math
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task

from knndist.cluster.runner import Chain, Runner
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.planning.plan import FAN_IN, Plan
from knndist.planning.windows import Throughput, next_window
from knndist.rows.blocks import Array, spans
from knndist.search.cell_graph import CellSearch
from knndist.search.chunk_pair import Watcher
from knndist.search.graph import RowSet, add_grid, kth_distances
from knndist.search.ordered_store import OrderedStore
from knndist.search.ordering import OrderedRows
from knndist.search.scan import SearchParams
from knndist.search.store import Checkpoint, NeighborStore
from knndist.search.tasks import Tasks
from knndist.search.top_k import NO_ROW, candidates, merge

Results: TypeAlias = NeighborStore | OrderedStore


@dataclass
class SearchOutcome:
    """What one command searched, leaving out what an earlier one had."""

    chunks_searched: int = 0
    chunks_reused: int = 0
    pairs_by_kernel: Counter[str] = field(default_factory=Counter)
    pairs_compared: int = 0

    def add(self, other: "SearchOutcome") -> None:
        self.chunks_searched += other.chunks_searched
        self.chunks_reused += other.chunks_reused
        self.pairs_by_kernel += other.pairs_by_kernel
        self.pairs_compared += other.pairs_compared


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
        return self.runner.current_workers(self.planned).cores

    @property
    def train_splits(self) -> int:
        return math.ceil(self.cores / self.unfinished)

    def chunks_at_once(self) -> int:
        """Return enough test chunks for a task to be waiting whenever a core comes free."""
        return self.cores * 9 // 8 + 1


@dataclass(frozen=True)
class WindowedSearch:
    """A search whose results go to a store. `params.k` is one more than the store keeps."""

    test: RowSet | OrderedRows
    train: RowSet | OrderedRows
    params: SearchParams
    plan: Plan
    store: Results
    allows_short_lists: bool = False

    def run(self, lacking: list[tuple[slice, int]], outcome: SearchOutcome, runner: Runner) -> None:
        """Finish these chunks, each from its training row on, and add their pairs to `outcome`."""
        observer, queries, rows = runner.observer, len(self.test), len(self.train)

        def count(pairs: int, compared: int, kernel: str) -> None:
            outcome.pairs_compared += compared
            if kernel:
                outcome.pairs_by_kernel[kernel] += pairs or compared
            observer.advance(pairs)

        pool = _WorkerPool(runner, self.plan.workers, len(lacking))
        left = sum(_length(chunk) * (rows - done) for chunk, done in lacking)
        finished = queries - sum(_length(chunk) for chunk, _ in lacking)
        with runner.progress_channel(count) as watcher:
            pairs = queries * rows
            observer.expect(pairs, "pairs", pairs - left, rows=queries, rows_done=finished)
            chains = (self._windows(chunk, done, pool, watcher) for chunk, done in lacking)
            runner.run_chains(chains, pool.chunks_at_once)

    def _windows(self, chunk: slice, done: int, pool: _WorkerPool, watcher: Watcher) -> Chain:
        bound, queries = None, _length(chunk)
        while left := len(self.train) - done:
            splits, started = pool.train_splits, time.perf_counter()
            rows, cut = next_window(
                self.plan, queries, left, splits, pool.throughput, bounded=bound is not None
            )
            span = slice(done, done + rows)
            bound = yield replace(self, plan=cut).window(chunk, span, bound, watcher)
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
        test, plan = self.test[chunk], self.plan
        # These tasks write, so they must not be mistaken for those of an earlier attempt.
        tasks = Tasks(uuid.uuid4().hex, watcher, plan.workers.cores)
        parts = list(spans(len(test), plan.test_chunk))
        if isinstance(self.train, OrderedRows):
            cells = CellSearch(self.train, self.params, plan.block_rows)
            columns = math.ceil((_length(window) - plan.first_chunk) / plan.train_chunk)
            found = [
                cells.add(
                    tasks,
                    i,
                    test[part],
                    window,
                    max(columns, FAN_IN),
                    None if bound is None else bound[part],
                )
                for i, part in enumerate(parts)
            ]
        else:
            assert isinstance(test, RowSet)
            found = add_grid(tasks, test, parts, self.train[window], self.params, plan, bound)
        checked = None if self.allows_short_lists else test
        save = partial(_save, self.store, chunk, checked, window, window.stop == len(self.train))
        if len(found) > 1:
            return Delayed(tasks.add("save", (), save, *found).key, tasks.graph)
        # A lone result is saved by its own task, so that it does not wait behind other work.
        key = found[0].key
        tasks.graph[key] = Task(key, save, tasks.graph[key])
        return Delayed(key, tasks.graph)


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _save(
    store: Results,
    chunk: slice,
    checked: RowSet | OrderedRows | None,
    window: slice,
    is_last: bool,
    *parts: Array,
) -> Array | None:
    """Save a window's result, and return the new bound. Dask may run this twice."""
    found = parts[0] if len(parts) == 1 else np.concatenate(parts)
    bound, earlier = kth_distances(found), store.checkpoints.load(chunk)
    if earlier and earlier.rows_done >= window.stop:
        return np.minimum(bound, earlier.distances[:, -1])
    if window.start:
        if earlier is None and is_last and store.is_done(chunk):
            return None
        if earlier is None or earlier.rows_done != window.start:
            raise store.checkpoints.lost(chunk)
        found = merge(found, candidates(earlier.distances, earlier.indices, found["salt"][:, 0]))
    if not is_last:
        store.checkpoints.save(chunk, Checkpoint(window.stop, found["distance"], found["row"]))
        return np.minimum(bound, kth_distances(found))
    if checked:
        _refuse_short_lists(found, store.k, checked)
    store.finish(chunk, found["distance"], found["row"])
    return None


def _refuse_short_lists(found: Array, k: int, test: RowSet | OrderedRows) -> None:
    for query in np.flatnonzero(found["row"][:, k - 1] == NO_ROW)[:1]:
        allowed, metadata = int((found["row"][query] != NO_ROW).sum()), test.metadata
        raise InputError(
            f"k = {k}, but row {metadata.numbers[query]} of {metadata.source} may have only "
            f"{allowed:,} neighbors. Use a smaller -k, with --overwrite."
        )
