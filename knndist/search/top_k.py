"""Holds each query's k best rows so far, and merges such lists."""

from typing import Self

import numpy as np

from knndist.config.job import Ties
from knndist.kernels import selection
from knndist.kernels.selection import NO_ROW, UNSALTED, TopKBuffers
from knndist.rows.blocks import Array

__all__ = ["CANDIDATE", "NO_ROW", "TopK", "candidates", "merge", "tie_salts"]

CANDIDATE = np.dtype([("distance", np.float64), ("row", np.int64), ("salt", np.uint64)])
"""Candidates are queries × k, nearest first. Each carries its tie salt, which a merge needs."""


def tie_salts(ties: Ties, seed: int, queries: Array) -> Array:
    """Return the salt of each query's tie keys under this tie rule."""
    if ties == "first":
        return np.full(len(queries), UNSALTED, np.uint64)
    return selection.salts(seed, queries if ties == "random" else np.zeros_like(queries))


def candidates(distances: Array, rows: Array, salts: Array) -> Array:
    """Pack distances, row numbers and each query's salt into an array of CANDIDATE."""
    lists = np.empty(rows.shape, CANDIDATE)
    lists["distance"], lists["row"], lists["salt"] = distances, rows, salts[:, None]
    return lists


class TopK:
    """The k nearest rows that each query has been given, under the order (distance, tie key)."""

    def __init__(self, bound: Array | float, k: int, salts: Array) -> None:
        """Start with empty lists that accept no row beyond each query's `bound`."""
        # Longer lists are truncated less often, but then `max_distances` lags further behind.
        count, capacity = len(salts), k + k // 4 + 1
        self.buffers = TopKBuffers(
            distances=np.empty((count, capacity)),
            rows=np.empty((count, capacity), np.int64),
            counts=np.zeros(count, np.int64),
            max_distances=np.full(count, bound, float),
            salts=salts,
            k=k,
            scratch=np.empty(capacity, np.int64),
        )

    def max_distances(self) -> Array:
        """Return each query's k-th distance so far, or a little more."""
        max_distances: Array = self.buffers.max_distances
        return max_distances

    def kth_distances(self, queries: Array | None = None) -> Array:
        """Return each query's k-th distance so far, or its bound if it has fewer rows."""
        queries = np.arange(len(self.buffers.counts)) if queries is None else queries
        return selection.kth_distances(self.buffers, queries)

    def incomplete_queries(self) -> Array:
        """Return the queries that have fewer than k rows."""
        return np.flatnonzero(self.buffers.counts < self.buffers.k)

    def copy_from(self, queries: Array, other: Self) -> None:
        """Replace the lists of these queries by all the lists of `other`."""
        for part in ("distances", "rows", "counts", "max_distances"):
            getattr(self.buffers, part)[queries] = getattr(other.buffers, part)

    def push(self, queries: Array, rows: Array, distances: Array) -> None:
        """Give each query the row beside it. No pair may be given twice."""
        selection.push_many(self.buffers, queries, rows, distances)

    def finish(self) -> Array:
        """Return the lists as an array of CANDIDATE."""
        found = np.empty((len(self.buffers.counts), self.buffers.k), CANDIDATE)
        selection.write_sorted(self.buffers, found)
        return found


def merge(first: Array, *others: Array) -> Array:
    """Return the k best of several lists. The order is total, so the grouping does not matter."""
    if not others or not len(first):
        return first
    bound = np.min([each["distance"][:, -1] for each in (first, *others)], axis=0)
    top_k = TopK(bound, first.shape[1], first["salt"][:, 0].copy())
    for each in (first, *others):
        taken = each["row"] != NO_ROW
        queries = np.repeat(np.arange(len(first), dtype=np.int32), taken.sum(axis=1))
        top_k.push(queries, each["row"][taken], each["distance"][taken])
    return top_k.finish()
