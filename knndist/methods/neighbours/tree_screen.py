"""The screen for narrow rows: a k-d tree proposes each query's nearest in the screen's space."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from knndist.kernels import tree
from knndist.methods.neighbours.nearest import NOBODY, Nearest
from knndist.methods.neighbours.points import Frame, Pairs, Points
from knndist.rows import Array, spans

_LEAF_ROWS = 96
_MOST_WIDTH, _FEWEST_QUERIES = 10, 256
_CELLS = 1 << 17


@dataclass(frozen=True)
class TreeScreen:
    queries: Points
    k: int
    reach: Callable[[], Array]
    name = "tree"

    @staticmethod
    def suits(queries: Points, rows: int, k: int) -> bool:
        """A query visits some 2^width leaves, and building costs what 256 queries' scans do."""
        count, width = queries.rows.shape
        narrow = not queries.is_sparse and width <= _MOST_WIDTH
        return narrow and count >= _FEWEST_QUERIES and rows >= (64 + 4 * k) * 2**width

    def survivors(self, block: Points, eligible: Array) -> Iterator[Pairs]:
        """Ties and barred rows can put more within reach than were asked for: then ask for more."""
        unit = 2.0 ** np.floor(np.log2(Frame.around(self.queries, block, centred=True).unit))
        queries, points = (_placed(side, unit) for side in (self.queries, block))
        grown = _grown(points, eligible)
        by_column = points.take(grown.order, axis=0).T.copy()
        waiting, given, wanted = np.argsort(tree.leaves(grown, queries)), 0, self.k + 2
        while len(waiting) and given < len(eligible):
            reach, last = self._squared_reach(unit), np.empty(len(waiting))
            for batch in spans(len(waiting), max(1, _CELLS // wanted)):
                asking = waiting[batch]
                found = Nearest(reach[asking], wanted, np.zeros(len(asking), np.uint64))
                tree.nearest(grown, by_column, queries[asking], found.lists)
                squares, places = found.in_order()
                last[batch] = np.where(places[:, -1] == NOBODY, np.nan, squares[:, -1])
                who, rank = np.nonzero(places[:, given:] != NOBODY)
                yield np.array([asking[who], grown.order[places[who, given + rank]]], np.int32)
            waiting, given, wanted = (
                waiting[last <= self._squared_reach(unit)[waiting]],
                wanted,
                4 * wanted,
            )

    def _squared_reach(self, unit: float) -> Array:
        """With room for float64's rounding and underflow."""
        with np.errstate(over="ignore"):
            return (self.reach() * unit) ** 2 * (1 + 2.0**-40) + 2.0**-1000


def _placed(points: Points, unit: float) -> Array:
    """A power of two scales exactly, and clipping brings no two values further apart."""
    with np.errstate(over="ignore"):
        placed: Array = points.rows * points.weights[:, None] * unit
    return np.clip(placed, -(2.0**500), 2.0**500, out=placed)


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
