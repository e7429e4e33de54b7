"""Each query's k best rows so far, and how two such lists become one."""

from typing import Self

import numpy as np

from knndist.job import Ties
from knndist.kernels import selection
from knndist.kernels.selection import NOBODY, UNSALTED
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
    def __init__(self, distances: Array, rows: Array, salts: Array) -> None:
        """Takes over lists that run from farthest to nearest, which makes them heaps."""
        self._heaps = selection.Heaps(distances, rows, salts, (rows == NOBODY).sum(axis=1))

    @classmethod
    def within(cls, bound: Array | float, k: int, salts: Array) -> Self:
        """Empty, but closed to rows beyond each query's bound."""
        distances = np.empty((len(salts), k))
        distances.T[:] = bound
        return cls(distances, np.full(distances.shape, NOBODY, np.int64), salts)

    def worst(self) -> Array:
        worst: Array = self._heaps.distances[:, 0]
        return worst

    def unfilled(self) -> Array:
        """The queries that have fewer than k rows."""
        return np.flatnonzero(self._heaps.vacant)

    def adopt(self, queries: Array, other: Self) -> None:
        for own, theirs in zip(self._heaps, other._heaps, strict=True):
            own[queries] = theirs

    def offer(self, queries: Array, rows: Array, distances: Array) -> None:
        selection.offer(self._heaps, queries, rows, distances)

    def finish(self) -> Array:
        distances, rows, salts, _ = self._heaps
        selection.sort_heaps(distances, rows, salts)
        distances[rows == NOBODY] = np.inf
        return candidates(distances, rows, salts)


def merge(first: Array, *others: Array) -> Array:
    """The k best of several lists. The order is total, so any grouping gives the same result."""
    if not others or not len(first):
        return first
    reverse = first[:, ::-1]
    nearest = Nearest(reverse["distance"].copy(), reverse["row"].copy(), first["salt"][:, 0].copy())
    queries = np.repeat(np.arange(len(first), dtype=np.int32), first.shape[1])
    for other in others:
        nearest.offer(queries, other["row"].flatten(), other["distance"].flatten())
    return nearest.finish()
