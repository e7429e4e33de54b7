"""The grid and merge tree of a search through a partition, in which most cells are never read.

Each query first meets its home cell, which gives it a bound. After that, each cell gets only the
queries for which the cell bound cannot rule it out. A training chunk here is every n-th cell, so
that the cells near a test chunk, which are the ones with work, are spread over the tasks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from knndist.kernels import blas
from knndist.rows.blocks import Array, load, spans
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import Watcher, points_of, search
from knndist.search.graph import RowSet
from knndist.search.ordering import OrderedRows
from knndist.search.scan import SearchParams
from knndist.search.tasks import Tasks
from knndist.search.top_k import CANDIDATE, NO_ROW, candidates, merge, tie_salts

_MAX_BOUNDS = 1 << 20
"""How many bounds, one for each query and cell, are held at once."""


class Visits(NamedTuple):
    """Which queries each cell gets."""

    flags: Array
    """A bit for each query, cells × bytes."""

    bound: Array
    """Each query's k-th distance so far."""


class Found(NamedTuple):
    """The candidates of those queries that have any."""

    queries: Array
    lists: Array


@dataclass(frozen=True)
class CellSearch:
    """Builds the tasks for one test chunk, and holds the functions that they run."""

    partition: OrderedRows
    params: SearchParams
    block_rows: int

    def add(
        self,
        tasks: Tasks,
        i: int,
        test: RowSet | OrderedRows,
        window: slice,
        train_chunks: int,
        bound: Array | None,
    ) -> TaskRef:
        """Add the search of the i-th test chunk among a window of the ordered training rows.

        The result has a list for every query. A place without a row holds the query's bound.
        """
        queries, whole = tasks.add("read-queries", (i,), _read, test), slice(0, len(self.partition))
        cells = range(len(self.partition.starts) - 1)
        chunks = [cells[j::train_chunks] for j in cells[:train_chunks]]

        def add_pairs(name: str, visits: TaskRef, rows: slice, is_counted: bool) -> list[TaskRef]:
            return [
                tasks.add_watched(
                    name, (i, j), self.visit, queries, visits, chunk, rows, is_counted
                )
                for j, chunk in enumerate(chunks)
            ]

        found, known, homes = [], None, None
        if bound is None:
            # Stored homes are the same whenever a task runs. Computed ones may differ between
            # CPUs, so their cells give only a bound and are searched again with the others.
            homes = test if isinstance(test, OrderedRows) else None
            visits = tasks.add("find-homes", (i,), self.home_visits, queries, homes)
            pairs = add_pairs("search-home", visits, whole, False)
            known = tasks.add_tree("merge-home", i, merge_found, pairs)
            homes = homes if window == whole else None
            found = [known] if homes else []
        visits = tasks.add("skip-cells", (i,), self.needed_visits, queries, bound, known, homes)
        pairs = add_pairs("search", visits, window, True)
        found.append(tasks.add_tree("merge", i, merge_found, pairs))
        return tasks.add("merge-lists", (i,), self.full_lists, queries, visits, *found)

    def home_visits(self, queries: RowSet, stored: OrderedRows | None) -> Visits:
        """Send each query to its home cell."""
        if stored:
            homes = _stored_homes(stored)
        else:
            with blas.one_thread():
                points = points_of(self.params.metric, queries.rows, queries.metadata)
                homes = self.partition.cells().assign(points)[0]
        at = np.arange(len(homes))
        flags = np.zeros((len(self.partition.starts) - 1, -(-len(homes) // 8)), np.uint8)
        for bit in range(8):
            flags[homes[bit::8], at[bit::8] // 8] |= 128 >> bit
        return Visits(flags, np.full(len(homes), np.inf))

    def needed_visits(
        self, queries: RowSet, bound: Array | None, known: Found | None, done: OrderedRows | None
    ) -> Visits:
        """Send each query to every cell that may hold a neighbor, unless its home is `done`."""
        bound = np.full(len(queries), np.inf) if bound is None else bound.copy()
        if known:
            bound[known.queries] = known.lists["distance"][:, -1]
        metric, flags = self.params.metric, []
        homes = _stored_homes(done) if done else None
        with blas.one_thread(), np.errstate(over="ignore"):
            cells = self.partition.cells()
            bounds = cells.bounds(self.partition.margins())
            points = points_of(metric, queries.rows, queries.metadata)
            radii = metric.pruning_radius(queries.rows.shape[1], bound) * cells.transform.scale
            for span in spans(len(queries), max(1, _MAX_BOUNDS // len(cells.centers) // 8) * 8):
                chosen = np.arange(span.start, span.stop)
                is_far = bounds.scaled_lower_bounds(points, chosen)[1] > radii[span, None]
                if homes is not None:
                    is_far[chosen - span.start, homes[span]] = True
                flags.append(np.packbits(np.logical_not(is_far.T, order="C"), axis=1))
        return Visits(np.hstack(flags), bound)

    def visit(
        self,
        queries: RowSet,
        visits: Visits,
        cells: range,
        window: slice,
        is_counted: bool,
        *,
        watcher: Watcher | None = None,
    ) -> Found:
        """Search the part of these cells that lies in the window. Read no cell without visitors."""
        starts = self.partition.starts.clip(window.start, window.stop).tolist()
        collected, bound = _Collector(len(queries), self.params.k), visits.bound.copy()
        visitors = {cell: int(np.bitwise_count(visits.flags[cell]).sum()) for cell in cells}

        def count_compared(_: int, compared: int, kernel: str) -> None:
            if watcher:
                watcher(0, compared, kernel)

        # The cells with the most visitors are the nearest, and tighten the bound for the others.
        for cell in sorted(cells, key=visitors.__getitem__, reverse=True):
            if visitors[cell]:
                chosen = np.flatnonzero(np.unpackbits(visits.flags[cell]).view(bool))
                asking = _taken(queries, chosen)
                for block in spans(starts[cell + 1], self.block_rows, starts[cell]):
                    rows = self.partition[block].read()
                    lists = search(
                        asking.rows, asking.metadata, rows.rows, _against(rows.metadata, asking),
                        bound[chosen], params=self.params, block_rows=len(rows),
                        watcher=count_compared,
                    )  # fmt: skip
                    bound[chosen] = np.minimum(bound[chosen], lists["distance"][:, -1])
                    hits = np.flatnonzero(lists["row"][:, 0] != NO_ROW)
                    collected.add(Found(chosen[hits], _take(lists, hits)))
            if watcher and is_counted:
                watcher(len(queries) * (starts[cell + 1] - starts[cell]), 0, "")
        return collected.found()

    def full_lists(self, queries: RowSet, visits: Visits, *parts: Found) -> Array:
        """Merge the parts into a list for every query, and put its bound in the empty places."""
        found, params = merge_found(*parts), self.params
        lists = found.lists
        if len(found.queries) < len(queries):
            salts = tie_salts(params.ties, params.seed, queries.metadata.row_numbers())
            shape = len(queries), params.k
            lists = candidates(np.full(shape, np.inf), np.full(shape, NO_ROW), salts)
            _as_words(lists)[found.queries] = _as_words(found.lists)
        if len(short := np.flatnonzero(lists["row"][:, -1] == NO_ROW)):
            lists = lists.copy()
            lists["distance"][short, -1] = visits.bound[short]
        return lists


def merge_found(*parts: Found) -> Found:
    """Return each query's k best candidates among all the parts."""
    filled = [part for part in parts if len(part.queries)]
    if len(filled) < 2:
        return (filled or parts)[0]
    collected = _Collector(max(part.queries[-1] for part in filled) + 1, filled[0].lists.shape[1])
    for part in filled:
        collected.add(part)
    return collected.found()


class _Collector:
    """Merges lists of some queries each. Memory that no list is written to is never touched."""

    def __init__(self, queries: int, k: int) -> None:
        self._lists, self._has_list = np.empty((queries, k), CANDIDATE), np.zeros(queries, bool)

    def add(self, part: Found) -> None:
        again = np.flatnonzero(self._has_list[part.queries])
        merged = merge(_take(self._lists, part.queries[again]), _take(part.lists, again))
        _as_words(self._lists)[part.queries] = _as_words(part.lists)
        _as_words(self._lists)[part.queries[again]] = _as_words(merged)
        self._has_list[part.queries] = True

    def found(self) -> Found:
        queries = np.flatnonzero(self._has_list)
        return Found(queries, _take(self._lists, queries))


def _as_words(lists: Array) -> Array:
    """View lists as plain integers, which NumPy copies far faster than records."""
    return lists.view(np.uint64)


def _take(lists: Array, chosen: Array) -> Array:
    """Return the lists at these sorted positions."""
    if len(chosen) == len(lists):
        return lists
    return _as_words(lists).take(chosen, axis=0).view(CANDIDATE)


def _read(test: RowSet | OrderedRows) -> RowSet:
    if isinstance(test, OrderedRows):
        return test.read()
    metadata = test.metadata
    groups = metadata.loaded_groups()
    return RowSet(
        load(test.rows), RowMetadata(metadata.source, metadata.row_numbers(), groups=groups)
    )


def _taken(queries: RowSet, chosen: Array) -> RowSet:
    metadata, groups = queries.metadata, queries.metadata.loaded_groups()
    numbers, groups = metadata.row_numbers()[chosen], None if groups is None else groups[chosen]
    rows = np.asarray(queries.rows).take(chosen, axis=0)
    return RowSet(rows, RowMetadata(metadata.source, numbers, groups=groups))


def _against(rows: RowMetadata, queries: RowSet) -> RowMetadata:
    """Drop the rows' groups if the queries have none, since groups keep duplicates in a search."""
    if queries.metadata.groups is not None:
        return rows
    return RowMetadata(rows.source, rows.numbers, rows.labeled)


def _stored_homes(test: OrderedRows) -> Array:
    sizes = np.diff(test.starts.clip(test.first, test.first + len(test)))
    return np.repeat(np.arange(len(sizes)), sizes)
