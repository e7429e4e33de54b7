"""Test rows that are far closer to a training row than chance would put them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from knndist.rows.blocks import Array
from knndist.rows.sampling import spread_runs
from knndist.search.store import Neighbors, NeighborStore

MAX_RATIO = 0.1
_FALSE_FINDS = 0.01
"""The near-copies that a whole test set of independent rows is expected to have."""

_SAMPLE_RUNS, _SAMPLE_CELLS = 4, 1 << 14


@dataclass(frozen=True)
class NearCopyRule:
    """A row is a near-copy if its nearest distance is at most `ratio` times its (k + 1)-th."""

    ratio: float = 0
    floor: float = 0
    """The least that the (k + 1)-th distance counts for, since all k + 1 rows may be copies."""

    @classmethod
    def of(cls, store: NeighborStore, k: int) -> Self:
        """Fit the rule to a sample of the stored neighbors.

        Among independent rows of intrinsic dimension m, the ratio of the first distance to the
        (k + 1)-th is below r with a chance of about k·r^m, which is large in few dimensions.
        The k-th distance over the next, raised to k·m, is uniform, so its median gives m.
        """
        rows = store.indices.shape[0]
        runs = spread_runs(rows, _SAMPLE_RUNS, max(1, _SAMPLE_CELLS // k // _SAMPLE_RUNS), seed=0)
        sample = [store.read(run, k) for run in runs]
        last = np.concatenate([found.distances[:, -1] for found in sample])
        following = np.concatenate([found.next_distance for found in sample])
        usable = (last > 0) & np.isfinite(following)
        if not usable.any():
            return cls()
        spacing = np.median(np.log(following[usable]) - np.log(last[usable]))
        inverse_dimension = min(1, k * float(spacing) / math.log(2))
        ratio = min(MAX_RATIO, (_FALSE_FINDS / (k * rows)) ** inverse_dimension)
        return cls(ratio, ratio * float(np.quantile(following[usable], 0.5, method="lower")))

    def flags(self, neighbors: Neighbors) -> Array:
        """Flag the rows that are near-copies, and not at distance 0."""
        nearest, following = neighbors.distances[:, 0], neighbors.next_distance
        usual = np.maximum(np.where(np.isfinite(following), following, 0), self.floor)
        return np.asarray((nearest > 0) & (nearest <= self.ratio * usual))
