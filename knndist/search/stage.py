"""The search, in windows of training rows, each saved as it ends."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from dask.array.core import Array as DaskArray
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from knndist.cluster.runner import Chain, Runner
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.planning.plan import Plan
from knndist.planning.windows import Throughput, next_window
from knndist.rows.blocks import Array
from knndist.rows.dask_arrays import unique_key
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import Watcher
from knndist.search.graph import RowSet, neighbor_graph
from knndist.search.scan import SearchParams
from knndist.search.store import Checkpoint, NeighborStore
from knndist.search.top_k import NO_ROW, candidates, merge, tie_salts


@dataclass
class SearchOutcome:
    chunks_searched: int = 0
    chunks_reused: int = 0
    pairs_by_kernel: Counter[str] = field(default_factory=Counter)
    pairs_compared: int = 0


@dataclass
class _Crew:
    """The cores, as the unfinished test chunks share them."""

    runner: Runner
    planned: Workers
    unfinished: int
    pace: Throughput = field(default_factory=Throughput)

    @property
    def cores(self) -> int:
        """Workers may join and leave."""
        return self.runner.present(self.planned).cores

    @property
    def lanes(self) -> int:
        return math.ceil(self.cores / self.unfinished)

    def chunks_at_once(self) -> int:
        """Enough for a task to be waiting whenever a core comes free."""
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
        lacking, observer = self._lacking(runner), runner.observer
        outcome = SearchOutcome(len(lacking), len(self.store.chunks) - len(lacking))

        def hear(pairs: int, compared: int, kernel: str) -> None:
            outcome.pairs_compared += compared
            outcome.pairs_by_kernel[kernel] += pairs
            observer.advance(pairs)

        if lacking:
            self.store.mark(complete=False)
            crew = _Crew(runner, self.plan.workers, len(lacking))
            pairs = len(self.test) * len(self.train)
            left = sum(_length(chunk) * (len(self.train) - done) for chunk, done in lacking)
            with runner.listening(hear) as watcher:
                whole = len(self.test) - sum(_length(chunk) for chunk, _ in lacking)
                observer.expect(pairs, "pairs", pairs - left, rows=len(self.test), rows_done=whole)
                chains = (self._windows(chunk, done, crew, watcher) for chunk, done in lacking)
                runner.run_chains(chains, crew.chunks_at_once)
        self.store.mark(complete=True)
        return outcome

    def _lacking(self, runner: Runner) -> list[tuple[slice, int]]:
        """Each unfinished chunk, and the training rows that it has been through."""
        chunks = self.store.chunks
        if not self.store.has_work():
            return [(chunk, 0) for chunk in chunks]
        found = runner.map("check", partial(_rows_done, self.store), chunks)
        return [
            (chunk, done) for chunk, done in zip(chunks, found, strict=True) if done is not None
        ]

    def _windows(self, chunk: slice, done: int, crew: _Crew, watcher: Watcher) -> Chain:
        bound, queries = None, _length(chunk)
        while left := len(self.train) - done:
            lanes, started = crew.lanes, time.perf_counter()
            rows, plan = next_window(
                self.plan, queries, left, lanes, crew.pace, bounded=bound is not None
            )
            span = slice(done, done + rows)
            bound = yield replace(self, plan=plan).window(chunk, span, bound, watcher)
            crew.pace.note(queries * rows / lanes, time.perf_counter() - started)
            done += rows
        crew.unfinished -= 1
        crew.runner.observer.advance(rows=queries)

    def window(
        self,
        chunk: slice,
        window: slice,
        bound: Array | None = None,
        watcher: Watcher | None = None,
    ) -> Delayed:
        """The graph that takes one test chunk through one window, and gives its new bound."""
        test, params = self.test[chunk], replace(self.params, k=self.store.k + 1)
        found = neighbor_graph(
            test, self.train[window], params, self.plan, bound=bound, watcher=watcher
        )
        is_last = window.stop == len(self.train)
        return _ending_in(
            partial(_save, self.store, chunk, window, is_last, params, test.metadata), found
        )


def _ending_in(save: partial[Array | None], found: DaskArray) -> Delayed:
    """A lone pair task saves its own result, which would otherwise queue behind the next one."""
    graph = dict(found.dask)
    if len(graph) == 1:
        key, *parts = unique_key("search"), graph.popitem()[1]
    else:
        key = unique_key("save")
        parts = [TaskRef((found.name, at, 0)) for at in range(found.npartitions)]
    return Delayed(key, graph | {key: Task(key, save, *parts)})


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
    """Dask may run a task twice, so a window that is saved already is not merged again."""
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
        return found["distance"][:, -1].copy()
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
