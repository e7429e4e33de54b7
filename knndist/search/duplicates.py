"""Drops duplicate training rows that cannot be neighbors. No filter could tell them apart."""

import numpy as np

from knndist.kernels import selection, sums
from knndist.metrics.exact import pair_sums
from knndist.rows.blocks import Array, Block, spans

_SAMPLE_ROWS, _HASHED_CELLS = 256, 1 << 20


def drop_surplus_duplicates(
    rows: Block, eligible: Array, numbers: Array, salt: int, most: int
) -> Array:
    """Return `eligible` with only the `most` rows that win ties from each set of equal rows.

    It looks for duplicates only if a sample of the rows has some.
    """
    if len(eligible) < 4 * max(most, _SAMPLE_ROWS):
        return eligible
    sample = _hashes(rows, eligible[:: len(eligible) // _SAMPLE_ROWS])
    if np.unique(sample, return_counts=True)[1].max() < 4:
        return eligible
    hashes = _hashes(rows, eligible)
    order = np.lexsort((selection.tie_keys(np.uint64(salt), numbers[eligible]), hashes))
    ranked, hashes = eligible[order], hashes[order]
    firsts = np.searchsorted(hashes, hashes)
    is_copy = (
        pair_sums(sums.CHEBYSHEV, rows, rows, np.array([ranked[firsts], ranked], np.int32)) == 0
    )
    copies_so_far = np.cumsum(is_copy)
    return np.sort(ranked[~is_copy | (copies_so_far - copies_so_far[firsts] < most)])


def _hashes(rows: Block, chosen: Array) -> Array:
    """Return a hash of each row. Rows with equal hashes are still compared in full."""
    count, width = len(chosen), rows.shape[1]
    weights = np.random.default_rng(0).random(width, np.float32)
    with np.errstate(all="ignore"):
        if not isinstance(rows, np.ndarray):
            return np.asarray(rows[chosen] @ weights)
        parts = spans(count, max(1, _HASHED_CELLS // width))
        return np.concatenate([np.einsum("ij,j->i", rows[chosen[part]], weights) for part in parts])
