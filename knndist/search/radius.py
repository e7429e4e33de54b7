"""Collects every row within a radius of each query. It takes TopK's place in a radius search."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from knndist.kernels.grouping import sorted_lists
from knndist.rows.blocks import Array

PAIR = np.dtype([("distance", np.float64), ("row", np.int64), ("query", np.int32)], align=True)
"""A training row within the radius of a query, which is counted from the start of its chunk."""

USUAL_LENGTH = 8
"""The k for which to plan a radius search, if nothing is known of its lists."""


class TooManyPairsError(Exception):
    """A search has found more pairs than its `max_pairs`."""


class WithinRadius:
    """The pairs found so far, in no order. Its bound is the radius, which never shrinks."""

    def __init__(self, radii: Array, max_pairs: int | None = None) -> None:
        self._room = np.inf if max_pairs is None else max_pairs
        self._radii, self._batches = radii, [np.empty(0, PAIR)]

    def max_distances(self) -> Array:
        return self._radii

    def kth_distances(self, queries: Array | None = None) -> Array:
        return self._radii if queries is None else self._radii[queries]

    def push(self, queries: Array, rows: Array, distances: Array) -> None:
        """Keep those of these pairs that lie within their query's radius."""
        kept = np.flatnonzero(distances <= self._radii.take(queries))
        self._room -= len(kept)
        if self._room < 0:
            raise TooManyPairsError
        batch = np.empty(len(kept), PAIR)
        for name, values in (("distance", distances), ("row", rows), ("query", queries)):
            batch[name] = values.take(kept)
        self._batches.append(batch)

    def finish(self) -> Array:
        return merge_pairs(*self._batches)


def merge_pairs(*parts: Array) -> Array:
    """Join the pairs that one chunk of queries has with several chunks of training rows."""
    # NumPy would copy a structured array field by field.
    return np.concatenate([part.view(np.uint8) for part in parts]).view(PAIR)


class RadiusLists(NamedTuple):
    """Each query's neighbors, nearest first, laid out as in a CSR matrix."""

    indptr: Array
    indices: Array
    distances: Array

    @classmethod
    def of(cls, pairs: Array, salts: Array) -> Self:
        """Sort the pairs of one chunk of queries, which have these tie salts."""
        return cls(*sorted_lists(pairs, salts))

    @classmethod
    def stack(cls, *chunks: Self) -> Self:
        """Join the lists of consecutive chunks of queries."""
        if len(chunks) == 1:
            return chunks[0]
        indptrs, indices, distances = zip(*chunks, strict=True)
        indptr = np.cumsum(np.concatenate([[0], *map(np.diff, indptrs)]))
        return cls(indptr, np.concatenate(indices), np.concatenate(distances))

    def as_csr(self, width: int) -> Any:
        """Return the distances as a sparse array, in which those of zero are stored too."""
        shape = len(self.indptr) - 1, width
        # csr_matrix narrows the indices to int32 where it can, which most solvers need.
        return csr_array(csr_matrix((self.distances, self.indices, self.indptr), shape=shape))
