"""Groups pairs by their query, into lists of any length under the order (distance, tie key)."""

import numpy as np

from knndist.kernels.jit import compiled
from knndist.kernels.selection import TopKBuffers, truncate
from knndist.rows.blocks import Array


@compiled
def sorted_lists(pairs: Array, salts: Array) -> tuple[Array, Array, Array]:
    """Return the lists as CSR does: their starts, their rows and their distances."""
    starts = np.zeros(len(salts) + 1, np.int64)
    for pair in pairs:
        starts[pair["query"] + 1] += 1
    scratch, starts = np.empty(starts.max() + 1, np.int64), np.cumsum(starts)
    rows, distances, ends = np.empty(len(pairs), np.int64), np.empty(len(pairs)), starts.copy()
    for pair in pairs:
        at = ends[pair["query"]]
        rows[at], distances[at], ends[pair["query"]] = pair["row"], pair["distance"], at + 1
    count, bound = np.empty(1, np.int64), np.empty(1)
    for query in range(len(salts)):
        start, end = starts[query], ends[query]
        count[0] = k = end - start
        if k > 1:
            line = distances[start:end].reshape(1, k), rows[start:end].reshape(1, k)
            buffers = TopKBuffers(
                line[0], line[1], count, bound, salts[query : query + 1], k, scratch
            )
            truncate(buffers, 0, 0)
    return starts, rows, distances
