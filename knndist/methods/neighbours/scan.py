"""Queries against blocks in memory: a screen proposes pairs, and the exact scores decide."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knndist.job import Ties
from knndist.methods.neighbours import bounds, kernels
from knndist.methods.neighbours.copies import without_surplus_copies
from knndist.methods.neighbours.metrics import Metric
from knndist.methods.neighbours.nearest import Nearest
from knndist.methods.neighbours.points import Pairs, Points
from knndist.methods.neighbours.screens import BoundScreen, EveryPair, Screen
from knndist.methods.neighbours.tree_screen import TreeScreen
from knndist.rows import Array, spans

_SCORED_AT_ONCE = 1 << 16
_LARGE_K, _PILOT_STEP = 64, 16


@dataclass(frozen=True)
class Question:
    """All that shapes the neighbours, beside the rows themselves."""

    k: int
    metric: Metric
    ties: Ties = "first"
    seed: int = 0
    leave_one_out: bool = False
    """The queries are training rows, and none is its own neighbour."""


class Part(NamedTuple):
    """Rows in memory, with their numbers in the whole set and their groups."""

    points: Points
    numbers: Array
    groups: Array | None

    def taken(self, chosen: Array) -> "Part":
        groups = None if self.groups is None else self.groups[chosen]
        return Part(self.points.taken(chosen), self.numbers[chosen], groups)


class Scan:
    def __init__(
        self, queries: Part, salts: Array, question: Question, bound: Array | float, rows: int
    ) -> None:
        """`rows` is about how many a block will have."""
        self._queries, self._salts, self._question, self._rows = queries, salts, question, rows
        self._is_fresh = bool(np.isinf(bound).all())
        self.nearest = Nearest(bound, question.k, salts)

    @cached_property
    def screen(self) -> Screen:
        queries, metric, k = self._queries.points, self._question.metric, self._question.k
        count, width = queries.rows.shape
        nearest = self.nearest  # with `self` in it, `reach` would keep all alive until a collection

        def reach() -> Array:
            return metric.reach(width, nearest.worst())

        if metric.fits_tree and not kernels.forced() and TreeScreen.suits(queries, self._rows, k):
            return TreeScreen(queries, k, lambda: metric.reach(width, nearest.kth()))
        usable = metric.kernels(queries) if queries.terms <= bounds.MAX_WIDTH else []
        if not usable:
            return EveryPair(count)
        seen = 0 if np.isinf(self.nearest.worst()).any() else 1024  # a first bound may be loose
        return BoundScreen(queries, k, metric.bound, usable, reach, seen)

    def take(self, block: Part, eligible: Array) -> None:
        question = self._question
        if question.ties != "random" and block.groups is None:
            most = question.k + question.leave_one_out
            eligible = without_surplus_copies(
                block.points.rows, eligible, block.numbers, self._salts[0], most
            )
        if _LARGE_K <= question.k <= len(eligible) / _PILOT_STEP and self._is_fresh:
            self._take_on_a_guess(block, eligible)
        else:
            self._take(block, eligible)
        self._is_fresh = False

    def _take_on_a_guess(self, block: Part, eligible: Array) -> None:
        """Starting from nothing, k · ln(rows / k) rows enter a list; under a good bound, about k.

        So guess one from a sample, and go through again for the few queries that it leaves short.
        """
        expected = self._question.k / _PILOT_STEP
        pilot = self._another(math.ceil(expected + 3 * math.sqrt(expected)) + 1)
        pilot._take(block, eligible[::_PILOT_STEP])
        self.nearest = Nearest(pilot.nearest.kth(), self._question.k, self._salts)
        del pilot
        self._take(block, eligible)
        if len(short := self.nearest.unfilled()):
            again = self._another(self._question.k, short)
            again._take(block, eligible)
            self.nearest.adopt(short, again.nearest)

    def _another(self, k: int, chosen: Array | None = None) -> "Scan":
        queries, salts = self._queries, self._salts
        if chosen is not None:
            queries, salts = queries.taken(chosen), salts[chosen]
        return Scan(queries, salts, replace(self._question, k=k), np.inf, self._rows)

    def _take(self, block: Part, eligible: Array) -> None:
        for survivors in self.screen.survivors(block.points, eligible):
            for batch in spans(survivors.shape[1], _SCORED_AT_ONCE):
                pairs = np.ascontiguousarray(self._allowed(block, survivors[:, batch]))
                distances = self._question.metric.distances(
                    self._queries.points, block.points, pairs
                )
                self.nearest.offer(pairs[0], block.numbers.take(pairs[1]), distances)

    def _allowed(self, block: Part, pairs: Pairs) -> Pairs:
        queries = self._queries
        if self._question.leave_one_out:
            pairs = pairs.compress(
                queries.numbers.take(pairs[0]) != block.numbers.take(pairs[1]), axis=1
            )
        if queries.groups is not None and block.groups is not None:
            groups = block.groups.take(pairs[1])
            pairs = pairs.compress((groups < 0) | (groups != queries.groups.take(pairs[0])), axis=1)
        return pairs
