"""Searches one chunk of training rows for one chunk of queries, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from knndist.methods import blas
from knndist.methods.checks import refuse_non_finite
from knndist.methods.neighbours.metrics import Metric
from knndist.methods.neighbours.nearest import TopK, tie_salts
from knndist.methods.neighbours.points import Points
from knndist.methods.neighbours.scan import LoadedRows, Question, Scan
from knndist.rows import Array, Rows, aligned_spans, is_sparse, load, working_type

__all__ = ["Question", "Roster", "Watcher", "search"]


@dataclass(frozen=True)
class Roster:
    """Says which rows of which source a chunk holds. It is sliced along with the rows."""

    source: str
    numbers: range | Array
    """The rows' numbers in their source."""

    labelled: Rows | None = None
    """A flag for each row. A training row without a label is never a neighbor."""

    groups: Rows | None = None
    """A code for each row. Two rows with the same code, unless negative, are not neighbors."""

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
"""Is told after each block how many pairs it held, and which kernel filtered them."""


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
    """Return each query's k best candidates in this chunk, leaving out any beyond its `bound`."""
    numbers, metric = test_roster.listed(), question.metric
    salts = tie_salts(question.ties, question.seed, numbers)
    if not len(numbers) or not train.shape[0]:
        return TopK(np.inf, question.k, salts).finish()
    sparse = is_sparse(test) or is_sparse(train)
    points = partial(_points, metric, working_type(test.dtype, train.dtype, sparse=sparse), sparse)

    def block(span: slice) -> tuple[LoadedRows, Array]:
        roster = train_roster[span]
        return LoadedRows(
            points(train[span], roster), roster.listed(), roster.loaded_groups()
        ), roster.eligible()

    with blas.one_thread():
        queries = LoadedRows(points(test, test_roster), numbers, test_roster.loaded_groups())
        rows = min(block_rows, train.shape[0])
        scan = Scan(queries, salts, question, np.inf if bound is None else bound, rows)
        for span in aligned_spans(train.shape[0], block_rows, train_roster.first):
            scan.add(*block(span))
            if watcher:
                watcher(len(numbers) * (span.stop - span.start), scan.filter.name)
    return scan.top_k.finish()


def _points(
    metric: Metric, dtype: np.dtype[Any], sparse: bool, rows: Rows, roster: Roster
) -> Points:
    block = load(rows)
    refuse_non_finite(block, roster.source, roster.first)
    if isinstance(block, np.ndarray):
        block = np.require(block, dtype, ["C", "A", "W", "E"])
    return metric.prepare(csr_array(block, dtype=dtype) if sparse else block)
