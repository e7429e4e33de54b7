"""The exact sums over chosen pairs of rows, dense or sparse."""

import numpy as np

from knndist.kernels import sparse, sums
from knndist.metrics.points import Pairs
from knndist.rows.blocks import Array, Block

_ALIGNED_CELLS = 1 << 16


def pair_sums(kind: int, queries: Block, rows: Block, pairs: Pairs, p: float = 0.0) -> Array:
    """Return each pair's exact sum. `kind` names one of the sums in kernels/sums.py."""
    if isinstance(queries, np.ndarray):
        width = np.int64(queries.shape[1])
        starts, lengths = pairs * width, np.full(pairs.shape[1], width)
        operands = sums.Operands(queries.ravel(), rows.ravel(), starts[0], starts[1], lengths)
        return sums.per_pair(operands, kind, p)
    left, right = sparse.Compressed.of(queries), sparse.Compressed.of(rows)
    # A product needs the columns of only one row, which is much quicker.
    if kind == sums.PRODUCTS:
        return sparse.dot(left, right, pairs, np.zeros(rows.shape[1], rows.dtype))
    longest = sum(int(np.diff(side.starts).max()) for side in (left, right))
    results = [np.empty(0)]
    while pairs.shape[1]:
        operands = sparse.aligned(left, right, pairs, _ALIGNED_CELLS + sums.PARTS * longest)
        results.append(sums.per_pair(operands, kind, p))
        pairs = pairs[:, len(operands.lengths) :].copy()
    return np.concatenate(results)


def row_sums(kind: int, rows: Block) -> Array:
    """Return the exact sum of each row paired with itself."""
    return pair_sums(kind, rows, rows, np.tile(np.arange(rows.shape[0], dtype=np.int32), (2, 1)))
