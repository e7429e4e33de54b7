"""One chunk of queries against one chunk of training rows, streamed block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from knndist.job import Ties
from knndist.methods import blas
from knndist.methods.bounds import MAX_WIDTH
from knndist.methods.checks import refuse_non_finite
from knndist.methods.metrics import Metric
from knndist.methods.nearest import Nearest, tie_salts
from knndist.methods.points import Points
from knndist.methods.screens import BoundScreen, EveryPair, Screen
from knndist.rows import Array, Rows, aligned_spans, is_sparse, load, spans, working_type

SCORED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Question:
    """All that shapes the neighbours, beside the rows themselves."""

    k: int
    metric: Metric
    ties: Ties = "first"
    seed: int = 0
    leave_one_out: bool = False
    """The queries are training rows, and none is its own neighbour."""


@dataclass(frozen=True)
class Roster:
    """Which rows of which source a chunk holds. It is sliced along with them."""

    source: str
    numbers: range | Array
    """Consecutive, except for queries that are a sample."""

    labelled: Rows | None = None
    """Flags. A training row without a label is never a neighbour."""

    groups: Rows | None = None
    """Codes. Two rows with the same one, unless it is negative, are not neighbours."""

    def __getitem__(self, rows: slice) -> Self:
        flags, groups = (None if of is None else of[rows] for of in (self.labelled, self.groups))
        return replace(self, numbers=self.numbers[rows], labelled=flags, groups=groups)

    @property
    def first(self) -> int:
        return int(self.numbers[0])

    def listed(self) -> Array:
        numbers = self.numbers
        return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers

    def eligible(self) -> Array:
        if self.labelled is None:
            return np.arange(len(self.numbers))
        return np.flatnonzero(load(self.labelled))


Watcher = Callable[[int, str], None]
"""Told after each block how many pairs it held, and which kernel screened them."""


def search(
    test: Rows,
    test_roster: Roster,
    train: Rows,
    train_roster: Roster,
    bound: Array | None,
    *,
    question: Question,
    block_rows: int,
    watcher: Watcher | None = None,
) -> Array:
    """Each query's k best candidates in this chunk, leaving out any beyond its `bound`."""
    metric, numbers = question.metric, test_roster.listed()
    salts = tie_salts(question.ties, question.seed, numbers)
    nearest = Nearest.within(np.inf if bound is None else bound, question.k, salts)
    if not len(numbers) or not train.shape[0]:
        return nearest.finish()
    sparse = is_sparse(test) or is_sparse(train)
    points = partial(_points, metric, working_type(test.dtype, train.dtype, sparse=sparse), sparse)
    queries = points(test, test_roster)
    screen = _screen(metric, queries, question.k, nearest)

    query_groups = None if test_roster.groups is None else load(test_roster.groups)

    def scan(rows: Rows, roster: Roster) -> None:
        block, found = points(rows, roster), roster.listed()
        groups = None if roster.groups is None else load(roster.groups)
        for survivors in screen.survivors(block, roster.eligible()):
            for batch in spans(survivors.shape[1], SCORED_AT_ONCE):
                pairs = survivors[:, batch]
                if question.leave_one_out:
                    pairs = pairs[:, numbers[pairs[0]] != found[pairs[1]]]
                if query_groups is not None and groups is not None:
                    group = groups[pairs[1]]
                    pairs = pairs[:, (group < 0) | (group != query_groups[pairs[0]])]
                pairs = np.ascontiguousarray(pairs)
                nearest.offer(pairs[0], found[pairs[1]], metric.distances(queries, block, pairs))

    with blas.one_thread():
        for span in aligned_spans(train.shape[0], block_rows, train_roster.first):
            scan(train[span], train_roster[span])
            if watcher:
                watcher(len(numbers) * (span.stop - span.start), screen.name)
    return nearest.finish()


def _points(
    metric: Metric, dtype: np.dtype[Any], sparse: bool, rows: Rows, roster: Roster
) -> Points:
    block = load(rows)
    refuse_non_finite(block, roster.source, roster.first)
    if isinstance(block, np.ndarray):
        block = np.require(block, dtype, ["C", "A", "W", "E"])
    return metric.prepare(csr_array(block, dtype=dtype) if sparse else block)


def _screen(metric: Metric, queries: Points, k: int, nearest: Nearest) -> Screen:
    count, width = queries.rows.shape
    kernels = metric.kernels(queries)
    if not kernels or queries.terms > MAX_WIDTH:
        return EveryPair(count)
    return BoundScreen(
        queries, k, metric.bound, kernels, lambda: metric.reach(width, nearest.worst())
    )
