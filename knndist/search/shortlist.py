"""A shortlist of the sparse rows that can be among a few queries' nearest by cosine.

The search's filter works on strips of rows for many queries at once. For a few queries, one
product of all rows with each query is far quicker. The search then scores the shortlist exactly.
"""

import numpy as np
from scipy.sparse import csr_array

from knndist.rows.blocks import Array

MAX_QUERIES = 16


class CosineShortlist:
    """Takes float32 rows, whose products can neither overflow nor underflow in float64."""

    def __init__(self, rows: csr_array, eligible: Array) -> None:
        self.rows, self._eligible = rows, eligible
        self._wide = rows.astype(np.float64)
        self._inverse_lengths = _inverse_lengths(self._wide)

    def candidates(self, queries: csr_array, k: int) -> Array:
        """Return the sorted numbers of the eligible rows that can be among any query's k nearest.

        A float64 cosine of n terms is within about n · 2⁻⁵¹ of the true one, in any order of
        summation, here as in the exact distance. The margin covers both, on both sides.
        """
        queries, margin = queries.astype(np.float64), (self.rows.shape[1] + 16) * 2.0**-48
        k = min(k, len(self._eligible))
        kept = np.zeros(len(self._eligible), bool)
        for query, scale in zip(queries.toarray(), _inverse_lengths(queries), strict=True):
            cosines = (self._wide @ query * self._inverse_lengths * scale)[self._eligible]
            kept |= cosines >= np.partition(cosines, -k)[-k] - margin
        return np.asarray(self._eligible[kept])


def _inverse_lengths(rows: csr_array) -> Array:
    squares = csr_array((rows.data**2, rows.indices, rows.indptr), rows.shape).sum(axis=1)
    return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, 1)))
