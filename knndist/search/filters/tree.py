"""The filter for narrow rows, in which a k-d tree proposes each query's nearest points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from knndist.kernels import tree
from knndist.metrics.points import CenterAndScale, Pairs, Points
from knndist.rows.blocks import Array, spans
from knndist.search.top_k import NO_ROW, TopK

_LEAF_ROWS = 96
_MAX_WIDTH, _MIN_QUERIES = 10, 256
_CELLS = 1 << 17


@dataclass
class TreeFilter:
    queries: Points
    k: int
    pruning_radius: Callable[[], Array]
    progress: float = 0.0
    compared: int = 0
    """How many pairs the tree has looked at in the latest block."""

    name = "tree"

    @staticmethod
    def suits(queries: int, rows: int, width: int, k: int) -> bool:
        """Return whether a tree is faster than filtering every pair.

        A query visits about 2^width leaves, and building costs as much as 256 queries' scans.
        """
        return width <= _MAX_WIDTH and queries >= _MIN_QUERIES and rows >= (64 + 4 * k) * 2**width

    @staticmethod
    def beats_index(queries: int, rows: int, width: int) -> bool:
        """Return whether a tree is faster than an index of cells.

        The tree is quicker to build than an index, and above 5 columns slower to search.
        """
        return width <= _MAX_WIDTH and queries * (2**width - 40) < rows

    def candidates(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        """Ask the tree for k + 2 rows, and for more while ties or excluded rows need them."""
        scale = 2.0 ** np.floor(
            np.log2(CenterAndScale.fit(self.queries, block, centered=True).scale)
        )
        queries, points = (_scaled(side, scale) for side in (self.queries, block))
        grown, self.compared = _grown(points, eligible), 0
        by_column = points.take(grown.order, axis=0).T.copy()
        remaining, given, wanted = np.argsort(tree.leaves(grown, queries)), 0, self.k + 2
        while len(remaining) and given < len(eligible):
            pruning_radius, last = self._squared_radius(scale), np.empty(len(remaining))
            for batch in spans(len(remaining), max(1, _CELLS // wanted)):
                queried = remaining[batch]
                self.progress = 1.0 if given else batch.start / len(remaining)
                found = TopK(pruning_radius[queried], wanted, np.zeros(len(queried), np.uint64))
                compared = tree.nearest(grown, by_column, queries[queried], found.buffers)
                # A later round looks at the same pairs again, and at few more.
                self.compared += 0 if given else compared
                lists = found.finish()
                squares, places = lists["distance"], lists["row"]
                last[batch] = np.where(places[:, -1] == NO_ROW, np.nan, squares[:, -1])
                query, rank = np.nonzero(places[:, given:] != NO_ROW)
                yield np.array([queried[query], grown.order[places[query, given + rank]]], np.int32)
            remaining, given, wanted = (
                remaining[last <= self._squared_radius(scale)[remaining]],
                wanted,
                4 * wanted,
            )

    def _squared_radius(self, scale: float) -> Array:
        """Return the squared radii, with an allowance for float64's rounding and underflow."""
        with np.errstate(over="ignore"):
            return (self.pruning_radius() * scale) ** 2 * (1 + 2.0**-40) + 2.0**-1000


def _scaled(points: Points, scale: float) -> Array:
    """Return the points, scaled and clipped so that their squares cannot overflow.

    A power of two scales exactly, and clipping moves no two values further apart.
    """
    with np.errstate(over="ignore"):
        scaled: Array = points.rows * points.weights[:, None] * scale
    return np.clip(scaled, -(2.0**500), 2.0**500, out=scaled)


def _grown(points: Array, rows: Array) -> tree.Tree:
    inner = 1 << (len(rows) // _LEAF_ROWS).bit_length()
    grown = tree.Tree(
        np.zeros(inner, np.int64),
        np.zeros(inner),
        np.zeros((2 * inner, 2), np.int64),
        rows.astype(np.uint32),
    )
    tree.grow(points, grown)
    return grown
