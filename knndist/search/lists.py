"""One way to read stored neighbors, whether they are the k nearest or those within a radius."""

from typing import TypeAlias

from knndist.rows.blocks import spans
from knndist.search.radius_store import Blocks, RadiusNeighbors
from knndist.search.store import NeighborStore

StoredLists: TypeAlias = NeighborStore | RadiusNeighbors

BLOCK_CELLS = 1 << 18
"""About the most neighbors that are read at once."""


def block_rows(width: int) -> int:
    """Return the rows in a block of this width: a power of two, so that blocks nest.

    It depends on neither the workers nor the search's chunks, so float sums keep one order.
    """
    return 1 << max(0, (BLOCK_CELLS // width).bit_length() - 1)


def count_queries(store: StoredLists) -> int:
    if isinstance(store, RadiusNeighbors):
        return store.indptr.shape[0] - 1
    return store.indices.shape[0]


def read_blocks(store: StoredLists, k: int, rows: range | None = None) -> Blocks:
    """Yield the neighbors of these queries, or of all, as rows × k.

    A radius search has a limit of its own, and pads each block's lists with the index −1.
    """
    rows = range(count_queries(store)) if rows is None else rows
    if isinstance(store, RadiusNeighbors):
        return store.blocks(rows, BLOCK_CELLS)
    return ((span, store.read(span, k)) for span in spans(rows.stop, block_rows(k), rows.start))
