"""Searches blocks in memory. A filter proposes pairs, and their exact distances decide."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knndist.config.job import Ties
from knndist.metrics.points import Pairs, Points
from knndist.metrics.registry import Metric
from knndist.rows.blocks import Array, spans
from knndist.search.duplicates import drop_surplus_duplicates
from knndist.search.filters import backends as kernels
from knndist.search.filters.bound_filter import BoundFilter, Filter, NoFilter, kernels_for
from knndist.search.filters.tree import TreeFilter
from knndist.search.top_k import TopK

_SCORED_AT_ONCE = 1 << 16
_LARGE_K, _PILOT_STEP = 64, 16


@dataclass(frozen=True)
class SearchParams:
    """Everything that determines the neighbors, apart from the rows themselves."""

    k: int
    metric: Metric
    ties: Ties = "first"
    seed: int = 0
    leave_one_out: bool = False
    """Whether the queries are training rows, none of which may be its own neighbor."""


class LoadedRows(NamedTuple):
    """Rows in memory, with their numbers in the whole set and their groups."""

    points: Points
    numbers: Array
    groups: Array | None

    def taken(self, chosen: Array) -> "LoadedRows":
        groups = None if self.groups is None else self.groups[chosen]
        return LoadedRows(self.points.taken(chosen), self.numbers[chosen], groups)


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
        self._is_fresh = bool(np.isinf(bound).all())
        self.top_k = TopK(bound, params.k, salts)

    @cached_property
    def filter(self) -> Filter:
        queries, metric, k = self._queries.points, self._params.metric, self._params.k
        count, width = queries.rows.shape
        # A closure over `self` would make a cycle, and keep the buffers until a collection.
        top_k = self.top_k

        def pruning_radius() -> Array:
            return metric.pruning_radius(width, top_k.max_distances())

        if (
            metric.bounds_euclidean
            and not kernels.forced()
            and TreeFilter.suits(queries, self._rows, k)
        ):
            return TreeFilter(
                queries, k, lambda: metric.pruning_radius(width, top_k.kth_distances())
            )
        usable = kernels_for(metric.filter_kind, queries)
        if not usable:
            return NoFilter(count)
        # A bound that came from elsewhere may be loose, so it counts as only a few rows seen.
        seen = 0 if np.isinf(self.top_k.max_distances()).any() else 1024
        return BoundFilter(queries, k, metric.bound, usable, pruning_radius, seen)

    def add(self, block: LoadedRows, eligible: Array) -> None:
        """Search the `eligible` rows of a block."""
        params = self._params
        if params.ties != "random" and block.groups is None:
            most = params.k + params.leave_one_out
            eligible = drop_surplus_duplicates(
                block.points.rows, eligible, block.numbers, self._salts[0], most
            )
        if _LARGE_K <= params.k <= len(eligible) / _PILOT_STEP and self._is_fresh:
            self._add_with_guessed_bound(block, eligible)
        else:
            self._add(block, eligible)
        self._is_fresh = False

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
            self.top_k.copy_from(short, again.top_k)

    def _new_scan(self, k: int, chosen: Array | None = None) -> "Scan":
        queries, salts = self._queries, self._salts
        if chosen is not None:
            queries, salts = queries.taken(chosen), salts[chosen]
        return Scan(queries, salts, replace(self._params, k=k), np.inf, self._rows)

    def _add(self, block: LoadedRows, eligible: Array) -> None:
        for candidates in self.filter.candidates(block.points, eligible):
            for batch in spans(candidates.shape[1], _SCORED_AT_ONCE):
                pairs = np.ascontiguousarray(self._allowed(block, candidates[:, batch]))
                distances = self._params.metric.distances(self._queries.points, block.points, pairs)
                self.top_k.push(pairs[0], block.numbers.take(pairs[1]), distances)

    def _allowed(self, block: LoadedRows, pairs: Pairs) -> Pairs:
        """Drop the pairs of a row with itself or with a row of its own group."""
        queries = self._queries
        if self._params.leave_one_out:
            pairs = pairs.compress(
                queries.numbers.take(pairs[0]) != block.numbers.take(pairs[1]), axis=1
            )
        if queries.groups is not None and block.groups is not None:
            groups = block.groups.take(pairs[1])
            pairs = pairs.compress((groups < 0) | (groups != queries.groups.take(pairs[0])), axis=1)
        return pairs
