"""Searches blocks in memory. A filter proposes pairs, and their exact distances decide."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knndist.config.job import Ties
from knndist.kernels.selection import allowed_pairs
from knndist.metrics.points import Pairs, Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array, spans
from knndist.search.duplicates import drop_surplus_duplicates
from knndist.search.filters import backends
from knndist.search.filters.bound_filter import BoundFilter, Filter, NoFilter, kernels_for
from knndist.search.filters.tree import TreeFilter
from knndist.search.index.build import Index, build_index
from knndist.search.index.strategy import choose_strategy
from knndist.search.index.walk import IndexFilter
from knndist.search.radius import WithinRadius
from knndist.search.top_k import TopK, tie_salts

_SCORED_AT_ONCE = 1 << 16
_LARGE_K, _PILOT_STEP = 64, 16

OnProgress = Callable[[float, str], None]
"""Is told the share of a block that is done, and the name of the filter."""


@dataclass(frozen=True)
class SearchParams:
    """Everything that determines the neighbors, apart from the rows themselves."""

    k: int
    metric: Metric
    ties: Ties = "first"
    seed: int = 0
    leave_one_out: bool = False
    """Whether the queries are training rows, none of which may be its own neighbor."""

    radius: float | None = None
    """If it is given, every row within it is a neighbor, and k is only a guess at their number."""

    max_pairs: int | None = None
    """With a radius, the most pairs that one call may find before it raises TooManyPairsError."""

    @property
    def wanted(self) -> int:
        """How many rows give a query k neighbors, since one of them may be the query itself."""
        return self.k + self.leave_one_out


class LoadedRows(NamedTuple):
    """Rows in memory, with their numbers in the whole set and their groups."""

    points: Points
    numbers: Array
    groups: Array | None

    def taken(self, chosen: Array) -> "LoadedRows":
        groups = None if self.groups is None else self.groups[chosen]
        return LoadedRows(self.points.taken(chosen), self.numbers[chosen], groups)


class PreparedBlock(NamedTuple):
    """A block of training rows that is ready to be searched. No search changes it."""

    rows: LoadedRows
    eligible: Array
    """The rows that can be neighbors."""

    cell_index: Index | None


def prepare_block(
    rows: LoadedRows,
    eligible: Array,
    params: SearchParams,
    queries: int,
    *,
    is_reused: bool = False,
) -> PreparedBlock:
    """Index the eligible rows if that pays for so many queries.

    A block that `is_reused` is indexed even if it can skip nothing, to keep its codes.
    """
    points, metric = rows.points, params.metric

    def deduplicate(chosen: Array) -> Array:
        if params.ties == "random" or rows.groups is not None or params.radius is not None:
            return chosen
        salt = tie_salts(params.ties, params.seed, np.zeros(1, np.int64))[0]
        return drop_surplus_duplicates(points.rows, chosen, rows.numbers, salt, params.wanted)

    width, eligible = points.rows.shape[1], deduplicate(eligible)
    tree_is_faster = TreeFilter.beats_index(queries, len(eligible), width) and _suits_tree(
        points, queries, len(eligible), params
    )
    if (
        metric.filter_kind == "euclidean"
        and not points.is_sparse
        and (is_reused or not tree_is_faster)
    ):
        strategy = choose_strategy(
            points, eligible, metric, params.k, queries, is_reused=is_reused, radius=params.radius
        )
        if strategy:
            return PreparedBlock(
                rows, eligible, build_index(points, eligible, strategy, deduplicate)
            )
    return PreparedBlock(rows, eligible, None)


def _suits_tree(points: Points, queries: int, rows: int, params: SearchParams) -> bool:
    allowed = params.metric.bounds_euclidean and not points.is_sparse and not backends.forced()
    return allowed and TreeFilter.suits(queries, rows, points.rows.shape[1], params.k)


def new_collector(params: SearchParams, bound: Array | float, salts: Array) -> TopK | WithinRadius:
    """Return empty neighbor lists that accept no row beyond each query's `bound`."""
    if params.radius is None:
        return TopK(bound, params.k, salts)
    return WithinRadius(
        np.minimum(bound, np.full(len(salts), params.radius, float)), params.max_pairs
    )


class Scan:
    """The state of a search for one chunk of queries, to which training blocks are added."""

    def __init__(
        self,
        queries: LoadedRows,
        salts: Array,
        params: SearchParams,
        bound: Array | float,
        rows: int,
    ) -> None:
        """`rows` is about how many rows a block will have."""
        self._queries, self._salts, self._params, self._rows = queries, salts, params, rows
        self._is_fresh = params.radius is None and bool(np.isinf(bound).all())
        self.top_k = new_collector(params, bound, salts)
        self._on_progress: OnProgress | None = None

    @cached_property
    def _filter(self) -> Filter:
        """The filter for blocks without an index. It keeps the quantized queries between them."""
        queries, metric, k = self._queries.points, self._params.metric, self._params.k
        count, width = queries.rows.shape
        # A closure over `self` would make a cycle, and keep the buffers until a collection.
        top_k = self.top_k

        def pruning_radius() -> Array:
            return metric.pruning_radius(width, top_k.max_distances())

        if _suits_tree(queries, count, self._rows, self._params):
            return TreeFilter(
                queries, k, lambda: metric.pruning_radius(width, top_k.kth_distances())
            )
        usable = kernels_for(metric.filter_kind, queries)
        if not usable:
            return NoFilter(count)
        # A bound that came from elsewhere may be loose, so it counts as only a few rows seen.
        seen = 0 if np.isinf(self.top_k.max_distances()).any() else 1024
        return BoundFilter(queries, k, metric.bound, usable, pruning_radius, seen)

    def add(self, block: PreparedBlock, on_progress: OnProgress | None = None) -> tuple[int, str]:
        """Search a block. Return how many pairs were put to a filter, and that filter's name."""
        (rows, eligible, index), params = block, self._params
        is_fresh, self._is_fresh, self._on_progress = self._is_fresh, False, on_progress
        if index:
            points, top_k = self._queries.points, self.top_k

            def pruning_radius(asked: Array) -> Array:
                return params.metric.pruning_radius(
                    points.rows.shape[1], top_k.kth_distances(asked)
                )

            seeds = params.wanted if params.radius is None else 0
            walk = IndexFilter(index, points, seeds, pruning_radius)
            self._score(rows, walk, walk.candidates())
            return walk.compared, walk.name
        if _LARGE_K <= params.k <= len(eligible) / _PILOT_STEP and is_fresh:
            self._add_with_guessed_bound(rows, eligible)
        else:
            self._add(rows, eligible)
        if isinstance(self._filter, TreeFilter):
            return self._filter.compared, self._filter.name
        return len(self._salts) * len(eligible), self._filter.name

    def _add_with_guessed_bound(self, block: LoadedRows, eligible: Array) -> None:
        """Search under a bound guessed from a sample, and again for queries left with too few rows.

        Without a bound about k · ln(rows / k) rows enter a list, and with a good one about k.
        """
        expected = self._params.k / _PILOT_STEP
        pilot = self._new_scan(math.ceil(expected + 3 * math.sqrt(expected)) + 1)
        pilot._add(block, eligible[::_PILOT_STEP])
        self.top_k = TopK(pilot.top_k.kth_distances(), self._params.k, self._salts)
        del pilot
        self._add(block, eligible)
        if len(short := self.top_k.incomplete_queries()):
            again = self._new_scan(self._params.k, short)
            again._add(block, eligible)
            assert isinstance(again.top_k, TopK)
            self.top_k.copy_from(short, again.top_k)

    def _new_scan(self, k: int, chosen: Array | None = None) -> "Scan":
        queries, salts = self._queries, self._salts
        if chosen is not None:
            queries, salts = queries.taken(chosen), salts[chosen]
        return Scan(queries, salts, replace(self._params, k=k), np.inf, self._rows)

    def _add(self, block: LoadedRows, eligible: Array) -> None:
        self._score(block, self._filter, self._filter.candidates(block.points, eligible))

    def _score(
        self, block: LoadedRows, source: Filter | IndexFilter, batches: Iterator[Pairs]
    ) -> None:
        """Give the lists each pair's distance, unless it pairs a row with itself or its group."""
        queries, params = self._queries, self._params
        numbers = queries.numbers, block.numbers
        groups = np.empty(0, np.int64), np.empty(0, np.int64)
        if queries.groups is not None and block.groups is not None:
            groups = queries.groups, block.groups
        for candidates in batches:
            for batch in spans(candidates.shape[1], _SCORED_AT_ONCE):
                pairs = np.ascontiguousarray(candidates[:, batch])
                pairs, rows = allowed_pairs(pairs, numbers, groups, params.leave_one_out)
                distances = params.metric.distances(queries.points, block.points, pairs)
                self.top_k.push(pairs[0], rows, distances)
            if self._on_progress:
                self._on_progress(source.progress, source.name)
