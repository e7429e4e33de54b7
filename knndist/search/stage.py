"""The search stage: finds what a store of neighbors still lacks, and chooses how to search it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from knndist.cluster.runner import Runner
from knndist.errors import DamageError
from knndist.features.folds import FoldedRows
from knndist.planning.plan import Plan
from knndist.rows.blocks import is_sparse
from knndist.search.graph import RowSet
from knndist.search.ordered_store import OrderedStore
from knndist.search.ordering import (
    OrderedRows,
    begin_ordering,
    finish_ordering,
    is_begun,
    record_type,
)
from knndist.search.partition import has_room
from knndist.search.scan import SearchParams
from knndist.search.store import Checkpoints, NeighborStore
from knndist.search.windowed import Results, SearchOutcome, WindowedSearch
from knndist.storage import files

__all__ = ["SearchOutcome", "SearchStage", "removed_if_damaged"]

_ORDERED_TEST = "test.zarr"


@dataclass(frozen=True)
class SearchStage:
    """Fills in the chunks that `store` lacks."""

    test: RowSet
    train: RowSet
    params: SearchParams
    plan: Plan
    store: NeighborStore
    partition: OrderedRows | None = None
    """The training rows in cell order, if they have been stored so."""

    allows_short_lists: bool = False
    """Whether a query may have fewer than k neighbors, as in a part of a larger search."""

    def run(self, runner: Runner) -> SearchOutcome:
        """Search, and mark the store as complete."""
        store, outcome = self.store, SearchOutcome()
        lacking = _lacking(store, runner)
        outcome.chunks_searched = len(lacking)
        if lacking:
            store.mark(complete=False)
            # A search that has checkpoints in the rows' own order has to go on in that order.
            has_checkpoints = any(done for _, done in lacking)
            if not self.partition or has_checkpoints or isinstance(self.train.rows, FoldedRows):
                self.windows().run(lacking, outcome, runner)
            else:
                self._run_through(self.partition, [chunk for chunk, _ in lacking], outcome, runner)
        store.mark(complete=True)
        outcome.chunks_reused = len(store.chunks) - outcome.chunks_searched
        return outcome

    def windows(self) -> "WindowedSearch":
        """Return the search in the rows' own order."""
        params = replace(self.params, k=self.store.k + 1)
        return WindowedSearch(
            self.test, self.train, params, self.plan, self.store, self.allows_short_lists
        )

    def _run_through(
        self, partition: OrderedRows, chunks: list[slice], outcome: SearchOutcome, runner: Runner
    ) -> None:
        """Search through the partition, with the test rows in cell order too if that pays."""
        folder = f"{self.store.checkpoints.url}/{partition.digest}"
        plan = self.plan.for_cells(len(partition.starts) - 1)
        search = replace(self.windows(), train=partition, plan=plan)
        test = self._ordered_test(partition, len(chunks), folder, runner)
        if test is None:
            store = replace(self.store, checkpoints=Checkpoints.at(folder))
            replace(search, store=store).run(_lacking(store, runner), outcome, runner)
            return
        # The folder of the results is named for their chunks, which a rerun has to keep.
        begun = next(iter(files.contents(f"{folder}/{test.digest}")), None)
        height = int(begun.partition("/")[0]) if begun else plan.test_chunk
        results = Checkpoints.at(f"{folder}/{test.digest}/{height}")
        ordered = OrderedStore(test, self.test.metadata.first, self.store, results, height)
        lacking = _lacking(ordered, runner)
        outcome.chunks_searched = math.ceil(len(chunks) * len(lacking) / len(ordered.chunks))
        with removed_if_damaged(f"{folder}/{_ORDERED_TEST}"):
            replace(search, test=test, store=ordered).run(lacking, outcome, runner)
        for _ in runner.map("restore-order", ordered.restore, chunks):
            pass

    def _ordered_test(
        self, partition: OrderedRows, lacking: int, folder: str, runner: Runner
    ) -> OrderedRows | None:
        """Return the test rows in cell order, or None if they are searched as they are."""
        test, url, chunks = self.test, f"{folder}/{_ORDERED_TEST}", len(self.store.chunks)
        if chunks < 2 or not isinstance(test.metadata.numbers, range) or is_sparse(test.rows):
            return None
        # Only a search in cell order makes folders here.
        earlier = files.contents(folder)
        if not any("/" in name for name in earlier):
            # The neighbors are stored twice for a while, and so are the ordered rows.
            size = 2 * len(test) * (16 * (self.store.k + 2) + record_type(test).itemsize)
            if earlier or lacking < chunks or not has_room(url, size):
                return None
        if test is self.train:
            return partition
        with runner.observer.stage("partition"), removed_if_damaged(url):
            if not is_begun(url):
                begin_ordering(test, partition.cells(), url, runner)
            return finish_ordering(test, self.params.metric, url, runner)


@contextmanager
def removed_if_damaged(url: str) -> Iterator[None]:
    """Remove the store at `url` if it turns out to be damaged, so that a rerun makes it again."""
    try:
        yield
    except DamageError as error:
        if files.is_within(error.url, url):
            files.remove(url)
        raise


def _lacking(store: Results, runner: Runner) -> list[tuple[slice, int]]:
    """Return each unfinished chunk, and how many training rows it has met."""
    if not store.has_work():
        return [(chunk, 0) for chunk in store.chunks]
    found = zip(
        store.chunks, runner.map("check", partial(_rows_done, store), store.chunks), strict=True
    )
    return [(chunk, done) for chunk, done in found if done is not None]


def _rows_done(store: Results, chunk: slice) -> int | None:
    if store.is_done(chunk):
        return None
    checkpoint = store.checkpoints.load(chunk)
    return checkpoint.rows_done if checkpoint else 0
