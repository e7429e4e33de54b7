"""Each query's k best rows so far, and how two such lists become one."""

from typing import Self

import numpy as np

from knndist.job import Ties
from knndist.kernels import selection
from knndist.kernels.selection import NOBODY, UNSALTED, Lists
from knndist.rows import Array

__all__ = ["CANDIDATE", "NOBODY", "Nearest", "candidates", "merge", "tie_salts"]

CANDIDATE = np.dtype([("distance", np.float64), ("row", np.int64), ("salt", np.uint64)])
"""Candidates are queries × k, nearest first. They carry their tie salt, so they merge unaided."""


def tie_salts(ties: Ties, seed: int, queries: Array) -> Array:
    if ties == "first":
        return np.full(len(queries), UNSALTED, np.uint64)
    return selection.salts(seed, queries if ties == "random" else np.zeros_like(queries))


def candidates(distances: Array, rows: Array, salts: Array) -> Array:
    lists = np.empty(rows.shape, CANDIDATE)
    lists["distance"], lists["row"], lists["salt"] = distances, rows, salts[:, None]
    return lists


class Nearest:
    def __init__(self, bound: Array | float, k: int, salts: Array) -> None:
        """Empty, but closed to rows beyond each query's bound."""
        count, room = len(salts), k + k // 4 + 1  # more means fewer cuts, but a staler `worst`
        self.lists = Lists(
            distances=np.empty((count, room)),
            rows=np.empty((count, room), np.int64),
            counts=np.zeros(count, np.int64),
            worst=np.full(count, bound, float),
            salts=salts,
            k=k,
            scratch=np.empty(room, np.int64),
        )

    def worst(self) -> Array:
        """The k-th distance so far, or a little more."""
        worst: Array = self.lists.worst
        return worst

    def kth(self) -> Array:
        selection.sort(self.lists)
        return self.worst()

    def unfilled(self) -> Array:
        """The queries that have fewer than k rows."""
        return np.flatnonzero(self.lists.counts < self.lists.k)

    def adopt(self, queries: Array, other: Self) -> None:
        for part in ("distances", "rows", "counts", "worst"):
            getattr(self.lists, part)[queries] = getattr(other.lists, part)

    def offer(self, queries: Array, rows: Array, distances: Array) -> None:
        selection.offer(self.lists, queries, rows, distances)

    def in_order(self) -> tuple[Array, Array]:
        """The distances and the rows, queries × k, nearest first."""
        selection.sort(self.lists)
        return self.lists.distances[:, : self.lists.k], self.lists.rows[:, : self.lists.k]

    def finish(self) -> Array:
        return candidates(*self.in_order(), self.lists.salts)


def merge(first: Array, *others: Array) -> Array:
    """The k best of several lists. The order is total, so any grouping gives the same result."""
    if not others or not len(first):
        return first
    bound = np.min([each["distance"][:, -1] for each in (first, *others)], axis=0)
    nearest = Nearest(bound, first.shape[1], first["salt"][:, 0].copy())
    for each in (first, *others):
        taken = each["row"] != NOBODY
        queries = np.repeat(np.arange(len(first), dtype=np.int32), taken.sum(axis=1))
        nearest.offer(queries, each["row"][taken], each["distance"][taken])
    return nearest.finish()
