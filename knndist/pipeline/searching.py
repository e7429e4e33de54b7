"""The search, in windows of training rows, each saved as it ends."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed

from knndist.errors import InputError
from knndist.graphs.neighbours import Side, neighbours
from knndist.graphs.plan import Plan
from knndist.graphs.rows import task
from knndist.methods.nearest import NOBODY, candidates, merge, tie_salts
from knndist.methods.search import Question, Roster, Watcher
from knndist.pipeline.runner import Chain, Runner
from knndist.rows import Array
from knndist.storage.neighbours import NeighbourStore, Progress


@dataclass
class Searched:
    chunks_searched: int = 0
    chunks_reused: int = 0
    pairs_by_kernel: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Search:
    """Fills in the chunks that `store` lacks."""

    test: Side
    train: Side
    question: Question
    plan: Plan
    store: NeighbourStore

    def run(self, runner: Runner) -> Searched:
        lacking, observer = self._lacking(runner), runner.observer
        outcome = Searched(len(lacking), len(self.store.chunks) - len(lacking))

        def hear(pairs: int, kernel: str) -> None:
            outcome.pairs_by_kernel[kernel] += pairs
            observer.advance(pairs)

        if lacking:
            self.store.mark(complete=False)
            pairs = len(self.test) * len(self.train)
            left = sum(_length(chunk) * (len(self.train) - done) for chunk, done in lacking)
            with runner.listening(hear) as watcher:
                whole = len(self.test) - sum(_length(chunk) for chunk, _ in lacking)
                observer.expect(pairs, "pairs", pairs - left, rows=len(self.test), rows_done=whole)
                chains = (self._windows(chunk, done, watcher, runner) for chunk, done in lacking)
                runner.run_chains(chains, lambda: self._plan_now(runner).windows_at_once)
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

    def _plan_now(self, runner: Runner) -> Plan:
        """The chunks stay as they are, but the windows follow the workers that join and leave."""
        return replace(self.plan, workers=runner.present(self.plan.workers))

    def _windows(self, chunk: slice, start: int, watcher: Watcher, runner: Runner) -> Chain:
        bound = None
        while start < len(self.train):
            rows = self._plan_now(runner).window_chunks * self.plan.train_chunk
            window = slice(start, min(start + rows, len(self.train)))
            bound, start = (yield self.window(chunk, window, bound, watcher)), window.stop
        runner.observer.advance(rows=_length(chunk))

    def window(
        self,
        chunk: slice,
        window: slice,
        bound: Array | None = None,
        watcher: Watcher | None = None,
    ) -> Delayed:
        """The graph that takes one test chunk through one window, and gives its new bound."""
        test, question = self.test[chunk], replace(self.question, k=self.store.k + 1)
        found = neighbours(
            test, self.train[window], question, self.plan, bound=bound, watcher=watcher
        )
        is_last = window.stop == len(self.train)
        save = partial(_save, self.store, chunk, window, is_last, question, test.roster)
        return task("save", save, *found.to_delayed(optimize_graph=False).ravel())


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _rows_done(store: NeighbourStore, chunk: slice) -> int | None:
    if store.is_done(chunk):
        return None
    progress = store.saved(chunk)
    return progress.rows_done if progress else 0


def _save(
    store: NeighbourStore,
    chunk: slice,
    window: slice,
    is_last: bool,
    question: Question,
    roster: Roster,
    *parts: Array,
) -> Array | None:
    """Dask may run a task twice, so a window that is saved already is not merged again."""
    found = np.concatenate(parts)
    if window.start:
        earlier = store.saved(chunk)
        if earlier is None and is_last and store.is_done(chunk):
            return None
        if earlier is None or earlier.rows_done < window.start:
            raise store.lost_checkpoint(chunk)
        if earlier.rows_done >= window.stop:
            return earlier.distances[:, -1].copy()
        salts = tie_salts(question.ties, question.seed, roster.listed())
        found = merge(found, candidates(earlier.distances, earlier.indices, salts))
    if not is_last:
        store.save(chunk, Progress(window.stop, found["distance"], found["row"]))
        return found["distance"][:, -1].copy()
    for query in np.flatnonzero(found["row"][:, store.k - 1] == NOBODY)[:1]:
        allowed = int((found["row"][query] != NOBODY).sum())
        raise InputError(
            f"k = {store.k}, but row {roster.numbers[query]} of {roster.source} may have only "
            f"{allowed:,} neighbours. Use a smaller -k, with --overwrite."
        )
    store.finish(chunk, found["distance"], found["row"])
    return None
