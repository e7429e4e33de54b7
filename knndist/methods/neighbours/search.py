"""One chunk of queries against one chunk of training rows, streamed block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from knndist.methods import blas
from knndist.methods.checks import refuse_non_finite
from knndist.methods.neighbours.metrics import Metric
from knndist.methods.neighbours.nearest import Nearest, tie_salts
from knndist.methods.neighbours.points import Points
from knndist.methods.neighbours.scan import Part, Question, Scan
from knndist.rows import Array, Rows, aligned_spans, is_sparse, load, working_type

__all__ = ["Question", "Roster", "Watcher", "search"]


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

    def loaded_groups(self) -> Array | None:
        return None if self.groups is None else load(self.groups)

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
    numbers, metric = test_roster.listed(), question.metric
    salts = tie_salts(question.ties, question.seed, numbers)
    if not len(numbers) or not train.shape[0]:
        return Nearest(np.inf, question.k, salts).finish()
    sparse = is_sparse(test) or is_sparse(train)
    points = partial(_points, metric, working_type(test.dtype, train.dtype, sparse=sparse), sparse)

    def block(span: slice) -> tuple[Part, Array]:
        roster = train_roster[span]
        return Part(
            points(train[span], roster), roster.listed(), roster.loaded_groups()
        ), roster.eligible()

    with blas.one_thread():
        queries = Part(points(test, test_roster), numbers, test_roster.loaded_groups())
        rows = min(block_rows, train.shape[0])
        scan = Scan(queries, salts, question, np.inf if bound is None else bound, rows)
        for span in aligned_spans(train.shape[0], block_rows, train_roster.first):
            scan.take(*block(span))
            if watcher:
                watcher(len(numbers) * (span.stop - span.start), scan.screen.name)
    return scan.nearest.finish()


def _points(
    metric: Metric, dtype: np.dtype[Any], sparse: bool, rows: Rows, roster: Roster
) -> Points:
    block = load(rows)
    refuse_non_finite(block, roster.source, roster.first)
    if isinstance(block, np.ndarray):
        block = np.require(block, dtype, ["C", "A", "W", "E"])
    return metric.prepare(csr_array(block, dtype=dtype) if sparse else block)
